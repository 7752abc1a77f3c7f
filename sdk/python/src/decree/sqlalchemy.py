"""SQLAlchemy 2, on psycopg 3 or PyMySQL.

A session's `commit` only flushes, its `rollback` aborts the unit, and `begin_nested` makes a
savepoint. What is pending when the unit's function returns is flushed.
"""

from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session

from . import sql
from ._failure import codes
from ._loop import lift
from ._orm import Mapped, adopt
from .errors import WrongState

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

# With a savepoint instead, a failed flush would undo the session's work and let the rest commit.
_JOINED: dict[str, Any] = {"join_transaction_mode": "rollback_only", "close_resets_only": True}


def _guard(connection: Connection, watch: sql.Watch) -> None:
    def refuse(_: Connection) -> None:
        # After a lost connection and a rollback it would reconnect, and commit on its own there.
        watch.roll_back()
        raise WrongState("the session has rolled back, and so has its unit")

    def note(error: BaseException, *args: Any, **kwargs: Any) -> None:
        if watch.open and not codes(error)[0]:  # such as a value that never reached the driver
            watch.note(error)
        Connection._handle_dbapi_exception(connection, error, *args, **kwargs)

    event.listen(connection, "begin", refuse)
    sql.Hooks(connection, _handle_dbapi_exception=note)


class Database(sql.Database[Session]):
    """Takes an engine, and options for each `Session`."""

    def __init__(self, resource: str, engine: Engine, **options: Any) -> None:
        super().__init__(resource)
        self._engine, self._options = engine, options | _JOINED

    async def _connect(self, timeout: float) -> sql.Connection[Session]:
        connection = self._engine.connect()
        connection.begin()  # it sends nothing, and keeps the session from committing
        session = Session(connection, **self._options)

        async def give(reusable: bool) -> None:
            try:
                if not reusable:
                    connection.invalidate()
                session.close()
            finally:
                connection.close()

        inner = await adopt(connection.connection.driver_connection, give)
        _guard(connection, inner.watch)
        return Mapped(inner, session, lift(session.flush))


class AsyncDatabase(sql.AsyncDatabase["AsyncSession"]):
    """Takes an engine on psycopg. For PyMySQL, wrap a `Database` in `decree.Threaded`."""

    def __init__(self, resource: str, engine: "AsyncEngine", **options: Any) -> None:
        super().__init__(resource)
        self._engine, self._options = engine, options | _JOINED

    async def _connect(self, timeout: float) -> "sql.Connection[AsyncSession]":
        from sqlalchemy.ext.asyncio import AsyncSession  # it needs greenlet

        connection = await self._engine.connect()
        await connection.begin()
        session = AsyncSession(connection, **self._options)

        async def give(reusable: bool) -> None:
            try:
                if not reusable:
                    await connection.invalidate()
                await session.close()
            finally:
                await connection.close()

        inner = await adopt((await connection.get_raw_connection()).driver_connection, give)
        assert connection.sync_connection is not None
        _guard(connection.sync_connection, inner.watch)
        return Mapped(inner, session, session.flush)
