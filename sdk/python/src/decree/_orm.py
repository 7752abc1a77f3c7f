"""Puts an ORM's handle on a driver's connection."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from . import sql
from .errors import Invalid

H = TypeVar("H")


class Mapped(sql.Connection[H]):
    def __init__(self, inner: sql.Connection[Any], handle: H, flush: Callable[[], Awaitable[object]]) -> None:
        self.dialect, self.watch, self.handle = inner.dialect, inner.watch, handle
        self._inner, self._flush = inner, flush

    async def execute(self, statement: str, args: Sequence[object] | None = None) -> sql.Rows:
        return await self._inner.execute(statement, args)

    async def flush(self) -> None:
        await self._flush()

    def limit_lock_waits(self, original: tuple[int, int]) -> None:
        self._inner.limit_lock_waits(original)

    async def restore(self) -> None:
        await self._inner.restore()

    def interrupt(self) -> None:
        self._inner.interrupt()

    async def release(self, reusable: bool) -> None:
        await self._inner.release(reusable)


async def adopt(raw: object, give: Callable[[bool], Awaitable[object]]) -> sql.Connection[Any]:
    """Imports only the driver that is in use. If it fails, it has given the connection back."""
    packages = {kind.__module__.partition(".")[0] for kind in type(raw).__mro__}
    if "psycopg" in packages:
        from .psycopg import _adopt as adopt_psycopg

        return await adopt_psycopg(raw, give)  # type: ignore[arg-type]
    if "pymysql" in packages:
        from .pymysql import _adopt as adopt_pymysql

        return await adopt_pymysql(raw, give)
    await give(True)
    raise Invalid(f"the driver is {type(raw).__module__}; Decree needs psycopg 3 or PyMySQL")
