"""SQLAlchemy 2, on psycopg 3 or PyMySQL.

A session's `commit` only flushes, its `rollback` aborts the unit, and `begin_nested` makes a
savepoint. What is pending when the unit's function returns is flushed.
"""

from typing import TYPE_CHECKING, Any

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from . import sql
from ._loop import lift
from ._orm import Mapped, adopt

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

# With a savepoint instead, a failed flush would undo the session's work and let the rest commit.
_JOINED: dict[str, Any] = {"join_transaction_mode": "rollback_only", "close_resets_only": True}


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
        return Mapped(inner, session, session.flush)
