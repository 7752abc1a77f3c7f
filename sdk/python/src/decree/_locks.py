"""Makes younger writers wait for a `transact` that keeps losing.

Its commit validates all the same, so a lock that is refused or lost costs another run, and errors
do not matter.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Iterable

from . import _routes
from ._link import RENEW_INTERVAL, Link
from ._loop import spawn
from .errors import Error
from .ops import Op

_BATCHES = {"keys": 1024, "prefixes": 256}
_UNLOCK_TIMEOUT = 0.25  # spent past the caller's deadline, to spare others the wait for the lease

_Lock = tuple[str, str]


class Locks:
    def __init__(self, link: Link, age: int, deadline: float) -> None:
        self._link, self._deadline = link, deadline
        self._owner = {"owner": str(secrets.randbits(64)), "age_ns": str(max(age, 1))}
        self._all: frozenset[_Lock] = frozenset()
        self._of_run: set[_Lock] = set()
        self._renewing = spawn(self._renew())

    async def begin(self, last: Iterable[Op]) -> None:
        """Takes what the last run needed again, since a new leader has no locks."""
        self._of_run.clear()
        await self.take(last)

    async def take(self, reads: Iterable[Op]) -> None:
        wanted = {
            ("prefixes" if op.kind == "scan" or "scan_version" in op.fields else "keys", op.key)
            for op in reads
        } - self._of_run
        self._of_run |= wanted
        self._all |= wanted
        await self._link.run(self._send("take", wanted, self._deadline))

    async def release(self) -> None:
        self._renewing.cancel()
        await self._link.run(self._send("release", self._all, time.monotonic() + _UNLOCK_TIMEOUT))

    async def _renew(self) -> None:
        while time.monotonic() < self._deadline:
            await asyncio.sleep(RENEW_INTERVAL)
            await self._send("renew", self._all, self._deadline)

    async def _send(self, action: str, locks: Iterable[_Lock], deadline: float) -> None:
        for field, batch in _BATCHES.items():
            names = sorted(name for kind, name in locks if kind == field)
            for start in range(0, len(names), batch):
                request = {**self._owner, "action": action, field: names[start : start + batch]}
                with contextlib.suppress(Error):
                    await self._link.transport.call(_routes.LOCK, request, deadline)
