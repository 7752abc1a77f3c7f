"""Fixes one snapshot across SQL databases and the shards."""

import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from . import _routes
from ._failure import Failure, codes, describe
from ._link import Link
from ._loop import backoff
from .errors import Aborted, Error, Invalid, NotFound, Unavailable, WrongResource, WrongState
from .results import Result
from .sql import FINISH_TIMEOUT, Alarm, Connection, Source, check_form
from .view import AsyncView, _keep_alive

_SESSION_MODE = "SHOW SESSION VARIABLES WHERE Variable_name IN ('tx_read_only', 'transaction_read_only')"


class _Broken(Exception):
    """The hold has not lasted, and another may."""


class _NoSuchResource(WrongResource, Aborted, NotFound):
    pass


class _Cut:
    def __init__(self, link: Link, deadline: float) -> None:
        self._link, self._deadline = link, deadline
        self.connections: dict[Source[Any], Connection[Any]] = {}
        self._restricted: list[Connection[Any]] = []
        self._suspect = False  # a connection may lead to another server than the primary

    async def take(self, databases: Sequence[Source[Any]]) -> str:
        with contextlib.ExitStack() as alarms:
            # In one order, so that two snapshots do not wait for each other's pools. And before
            # the hold, which would last as long.
            for database in sorted(databases, key=lambda each: each.resource):
                try:
                    left = max(0.001, self._deadline - time.monotonic())
                    self.connections[database] = connection = await database._connect(left)
                except Exception as error:
                    why = f"cannot connect to {database.resource}: {describe(error)}"
                    raise Unavailable(why) from error
                alarms.enter_context(Alarm(connection, self._deadline))
            for retry in itertools.count():
                try:
                    at = await self._fix()
                    break
                except _Broken as broken:
                    if not await self._link.pause(backoff(0.01, 0.5, retry), self._deadline):
                        raise Unavailable(str(broken)) from None
                for connection in self.connections.values():
                    await connection.execute("ROLLBACK")
            for connection in self.connections.values():
                await self._mark(connection)
        return at

    async def _fix(self) -> str:
        """Begins a snapshot in each database while the cluster holds their commits back."""
        request = {"resources": [database.resource for database in self.connections]}
        try:
            held = await self._link.call(_routes.HOLD, request, self._deadline)
        except NotFound as error:
            raise _NoSuchResource(Result("aborted", "", "wrong_resource", str(error))) from None
        release = {"hold": held["hold"], "proofs": []}
        try:
            for source, connection in zip(held["sources"], self.connections.values(), strict=True):
                for statement in source["begin"]:
                    await connection.execute(statement)
                release["proofs"] += await connection.row(source["proof_query"])
        except Exception as error:
            with contextlib.suppress(Error):  # then the hold lapses
                await self._link.call(_routes.RELEASE, {"hold": held["hold"]}, self._deadline)
            why = f"cannot begin a snapshot in {source['resource']}: {describe(error)}"
            if codes(error)[0].startswith("42"):  # syntax or access, which no retry would mend
                why += "; is that the database which the nodes know under this name?"
                raise Failure("wrong_resource", why, error).outcome("aborted") from error
            raise Unavailable(why) from error
        try:
            return str((await self._link.call(_routes.RELEASE, release, self._deadline))["at"])
        except Unavailable as error:
            raise _Broken(str(error)) from None
        except WrongState:
            self._suspect = True
            raise

    async def _mark(self, connection: Connection[Any]) -> None:
        # A savepoint ends with its transaction, and so tells whether that has lasted.
        await connection.execute("SAVEPOINT decree_snapshot")
        # MariaDB lets DROP TABLE end a read-only transaction, unless the session is read-only too.
        if connection.dialect == "mysql" and (await connection.row(_SESSION_MODE))[1] != "ON":
            self._restricted.append(connection)
            await connection.execute("SET SESSION TRANSACTION READ ONLY")
        connection.watch.open = True

    async def check(self) -> None:
        for database, connection in self.connections.items():
            try:
                await connection.execute("RELEASE SAVEPOINT decree_snapshot")
            except Exception as error:
                raise WrongState(
                    f"{database.resource}: the snapshot has not lasted, since a statement failed "
                    f"or ended its transaction: {describe(error)}"
                ) from error

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for connection in self.connections.values():
                stack.push_async_callback(self._release, connection)

    async def _release(self, connection: Connection[Any]) -> None:
        connection.watch.open = clean = False
        try:
            with contextlib.suppress(Exception), Alarm(connection, time.monotonic() + FINISH_TIMEOUT):
                await connection.execute("ROLLBACK")
                if connection in self._restricted:
                    await connection.execute("SET SESSION TRANSACTION READ WRITE")
                clean = True
        finally:
            await connection.release(clean and not self._suspect and not connection.interrupted)


@contextlib.asynccontextmanager
async def snapshot(
    link: Link, databases: Sequence[Source[Any]], at: str | None, timeout: float | None
) -> AsyncIterator[AsyncView]:
    if at == "":
        raise Invalid("the timestamp is empty")
    for database in databases:
        check_form(database, link.blocking)
    if len({database.resource for database in databases}) < len(databases):
        raise Invalid("two of the databases have the same name")
    deadline = link.deadline(timeout)
    cut = _Cut(link, deadline)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(cut.close)
        if databases:
            at = await cut.take(databases)
        elif at is None:
            at = str((await link.call(_routes.SNAPSHOT, {}, deadline))["at"])
        stack.callback(_keep_alive(link, at).cancel)
        yield AsyncView(link, at, {db: each.handle for db, each in cut.connections.items()})
        await cut.check()
