"""Reads of one snapshot, of the shards and of SQL databases."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from . import _routes, ops
from ._link import Link
from ._loop import Facade, blocking, iterate, spawn
from .errors import Error, Invalid
from .results import Read, Result
from .sql import AsyncDatabase, Database, Source

H = TypeVar("H")

_KEEP_AFTER = 1.0  # within the least retention; most snapshots are done with by then
_PAGE_KEYS = 8192


def _keep_alive(link: Link, at: str) -> Future[None]:
    """Keeps a snapshot until the future is cancelled. A read tells if that has failed."""

    async def keep() -> None:
        interval, last = _KEEP_AFTER, time.monotonic()
        while True:
            await asyncio.sleep(last + interval - time.monotonic())
            last = time.monotonic()
            # A shard that is down, or has dropped the snapshot, may be none that the reader needs.
            # The others keep it all the same.
            with contextlib.suppress(Error):
                deadline = link.deadline(max(interval, _KEEP_AFTER))
                kept = await link.transport.call(_routes.KEEP, {"at": at}, deadline)
                interval, last = max(_KEEP_AFTER / 2, int(kept["life_ms"]) / 3000), time.monotonic()

    return spawn(keep())


async def _scan(link: Link, prefix: str, at: str, timeout: float | None) -> AsyncGenerator[Read, None]:
    """Takes a snapshot with the first page, unless it has one."""
    after = ""
    with contextlib.ExitStack() as stack:
        while True:
            page = ops.scan(prefix, after=after, limit=_PAGE_KEYS)
            deadline = link.deadline(timeout)
            if at:
                result = await link.read_at(at, [page], deadline)
            else:
                result = await link.execute([page], deadline, snapshot=not after)
            after = result.pages[0].next
            if not at and (at := result.at) and after:
                stack.callback(_keep_alive(link, at).cancel)
            for read in result.reads:
                yield read
            if not after:
                return


class _Reader:
    def __init__(self, link: Link, at: str, handles: Mapping[Source[Any], Any]) -> None:
        self.at = at
        """The snapshot's timestamp."""
        self._link, self._handles = link, handles

    def _handle(self, database: Source[H]) -> H:
        if database not in self._handles:
            raise Invalid(f"the database {database.resource} was not passed to snapshot")
        handle: H = self._handles[database]
        return handle


class AsyncView(_Reader):
    """One snapshot, for as long as its block lasts. Its reads take no lock."""

    async def execute(self, *operations: ops.Op, timeout: float | None = None) -> Result:
        """Runs gets, scans and checks of values."""
        return await self._link.read_at(self.at, list(operations), self._link.deadline(timeout))

    async def get(self, key: str, *, timeout: float | None = None) -> Read:
        return (await self.execute(ops.get(key), timeout=timeout)).reads[0]

    def scan(self, prefix: str, *, timeout: float | None = None) -> AsyncGenerator[Read, None]:
        """Yields the keys with a prefix in byte order. The time-out is for each page."""
        return _scan(self._link, prefix, self.at, timeout)

    def connection(self, database: AsyncDatabase[H]) -> H:
        """Returns the read-only transaction in a database that was passed to `snapshot`."""
        return self._handle(database)


class View(Facade[AsyncView]):
    """One snapshot, for as long as its block lasts. Its reads take no lock."""

    execute = blocking(AsyncView.execute)
    get = blocking(AsyncView.get)

    @property
    def at(self) -> str:
        """The snapshot's timestamp."""
        return self._inner.at

    def scan(self, prefix: str, *, timeout: float | None = None) -> Iterator[Read]:
        """Yields the keys with a prefix in byte order. The time-out is for each page."""
        return iterate(self._inner.scan(prefix, timeout=timeout))

    def connection(self, database: Database[H]) -> H:
        """Returns the read-only transaction in a database that was passed to `snapshot`."""
        return self._inner._handle(database)
