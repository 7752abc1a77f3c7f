"""PostgreSQL through psycopg 3."""

import contextlib
import math
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from . import sql
from ._idle import Idle
from ._loop import lift
from .errors import WrongState

if TYPE_CHECKING:
    from psycopg_pool import AsyncConnectionPool, ConnectionPool

_Raw = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]


class _Connection(sql.Connection[Any]):
    """Every statement of every kind of cursor passes the connection's `wait`."""

    def __init__(self, raw: _Raw, give: Callable[[bool], Awaitable[object]]) -> None:
        self.dialect, self.watch, self.handle = "postgres", sql.Watch("postgres"), raw
        self._raw, self._give, self._autocommit = raw, give, raw.autocommit
        self._descriptor = raw.fileno()
        watch, wait = self.watch, getattr(type(raw), "wait")  # noqa: B009

        def check() -> None:
            # What follows a COMMIT in a statement's text would commit on its own.
            idle = raw.pgconn.transaction_status == TransactionStatus.IDLE
            if idle and watch.open and not watch.own:
                watch.ended = True
                raise WrongState("a statement has ended the transaction")

        def watched(*args: object, **kwargs: object) -> object:
            check()
            with watch.statement():
                return wait(raw, *args, **kwargs)

        async def watched_async(*args: object, **kwargs: object) -> object:
            check()
            with watch.statement():
                return await wait(raw, *args, **kwargs)

        if isinstance(raw, psycopg.Connection):
            self.hooks = sql.Hooks(raw, wait=watched, commit=watch.refuse, rollback=watch.roll_back)
        else:
            commit, rollback = lift(watch.refuse), lift(watch.roll_back)
            self.hooks = sql.Hooks(raw, wait=watched_async, commit=commit, rollback=rollback)

    async def set_autocommit(self, on: bool) -> None:
        """psycopg refuses this inside a transaction, which keeps one from being taken over."""
        with self.watch.bypassed():
            if isinstance(self._raw, psycopg.Connection):
                self._raw.set_autocommit(on)
            else:
                await self._raw.set_autocommit(on)

    async def execute(self, statement: str, args: Sequence[object] | None = None) -> sql.Rows:
        query = statement.encode()
        with self.watch.bypassed():
            if isinstance(self._raw, psycopg.Connection):
                with psycopg.Cursor(self._raw, row_factory=tuple_row) as cursor:
                    cursor.execute(query, args, prepare=False)
                    return cursor.fetchall() if cursor.description else [(cursor.rowcount,)]
            async with psycopg.AsyncCursor(self._raw, row_factory=tuple_row) as other:
                await other.execute(query, args, prepare=False)
                return await other.fetchall() if other.description else [(other.rowcount,)]

    def interrupt(self) -> None:
        if self._raw.closed:
            return
        # The server does not notice a closed socket while it waits for a lock.
        with contextlib.suppress(psycopg.Error):
            request = self._raw.pgconn.get_cancel()
            threading.Thread(target=_cancel, args=(request,), daemon=True).start()
        sql.shut_down(self._descriptor)

    async def release(self, reusable: bool) -> None:
        restored = False
        try:
            if reusable:
                await self.set_autocommit(self._autocommit)
                restored = True
        except psycopg.Error:
            pass
        finally:
            self.hooks.remove()
            with contextlib.suppress(Exception):
                await self._give(restored)


def _cancel(request: psycopg.pq.abc.PGcancel) -> None:
    with contextlib.suppress(psycopg.Error):
        request.cancel()


async def _adopt(raw: _Raw, give: Callable[[bool], Awaitable[object]]) -> sql.Connection[Any]:
    connection = _Connection(raw, give)
    try:
        await connection.set_autocommit(True)  # COMMIT PREPARED runs outside of a transaction
    except BaseException:
        await connection.release(False)
        raise
    return connection


def _stale(*_: object, **__: object) -> None:
    raise WrongState("the connection was used after the function that got it had returned")


def _idle() -> Idle[Any]:
    return Idle(lambda raw: raw.fileno(), lambda raw: raw.pgconn.finish())


def _keep(idle: Idle[Any], raw: _Raw, reusable: bool) -> None:
    sql.Hooks(raw, wait=_stale)  # until the next unit replaces it
    idle.give(raw, reusable)


class Database(sql.Database[psycopg.Connection[Any]]):
    """Takes a connection string, with options for `psycopg.connect`, or a pool."""

    def __init__(self, resource: str, source: "str | ConnectionPool[Any]", **options: Any) -> None:
        super().__init__(resource)
        self._source, self._options, self._idle = source, options, _idle()

    def close(self) -> None:
        """Closes the idle connections that it has made itself."""
        self._idle.close()

    async def _connect(self, timeout: float) -> sql.Connection[psycopg.Connection[Any]]:
        if isinstance(source := self._source, str):
            options: dict[str, Any] = {"connect_timeout": math.ceil(timeout)} | self._options
            raw = self._idle.take() or psycopg.connect(source, **options)
            return await _adopt(raw, lift(lambda reusable: _keep(self._idle, raw, reusable)))
        pooled = source.getconn(timeout)

        async def give(reusable: bool) -> None:
            if not reusable:
                pooled.pgconn.finish()
            source.putconn(pooled)

        return await _adopt(pooled, give)


class AsyncDatabase(sql.AsyncDatabase[psycopg.AsyncConnection[Any]]):
    """Takes a connection string, with options for `AsyncConnection.connect`, or a pool."""

    def __init__(self, resource: str, source: "str | AsyncConnectionPool[Any]", **options: Any) -> None:
        super().__init__(resource)
        self._source, self._options, self._idle = source, options, _idle()

    def close(self) -> None:
        """Closes the idle connections that it has made itself."""
        self._idle.close()

    async def _connect(self, timeout: float) -> sql.Connection[psycopg.AsyncConnection[Any]]:
        if isinstance(source := self._source, str):
            options: dict[str, Any] = {"connect_timeout": math.ceil(timeout)} | self._options
            raw = self._idle.take() or await psycopg.AsyncConnection.connect(source, **options)
            return await _adopt(raw, lift(lambda reusable: _keep(self._idle, raw, reusable)))
        pooled = await source.getconn(timeout)

        async def give(reusable: bool) -> None:
            if not reusable:
                pooled.pgconn.finish()
            await source.putconn(pooled)

        return await _adopt(pooled, give)
