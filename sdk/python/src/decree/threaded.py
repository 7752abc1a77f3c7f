"""A blocking database in the asyncio form.

Each connection has a thread of its own. In a shared pool, statements that wait for a lock could
take every thread from the transaction that holds it.
"""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from . import sql
from ._loop import drive
from .errors import WrongState

H = TypeVar("H")
T = TypeVar("T")


class InThread(Generic[H]):
    """A blocking connection or session, which only its own thread may use."""

    def __init__(self, connection: sql.Connection[H], thread: ThreadPoolExecutor) -> None:
        self._connection, self._thread = connection, thread

    async def run(self, fn: Callable[[H], T]) -> T:
        """Calls a function with it, in that thread."""
        watch, context = self._connection.watch, contextvars.copy_context()
        if not watch.open:
            raise WrongState("the connection was used after the function that got it had returned")
        try:
            work = self._thread.submit(lambda: context.run(fn, self._connection.handle))
            return await asyncio.wrap_future(work)
        except asyncio.CancelledError as error:  # the work may be half done
            watch.note(error)
            raise


class _Connection(sql.Connection[Any]):
    def __init__(self, inner: sql.Connection[Any], thread: ThreadPoolExecutor, handle: Any) -> None:
        self.dialect, self.watch, self.handle = inner.dialect, inner.watch, handle
        self._inner, self._thread = inner, thread

    async def _call(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await asyncio.wrap_future(self._thread.submit(lambda: drive(work())))

    async def execute(self, statement: str, args: Sequence[object] | None = None) -> sql.Rows:
        return await self._call(lambda: self._inner.execute(statement, args))

    async def flush(self) -> None:
        await self._call(self._inner.flush)

    def limit_lock_waits(self, original: tuple[int, int]) -> None:
        self._inner.limit_lock_waits(original)

    async def restore(self) -> None:
        await self._call(self._inner.restore)

    def interrupt(self) -> None:
        self._inner.interrupt()

    async def release(self, reusable: bool) -> None:
        done = self._thread.submit(lambda: drive(self._inner.release(reusable)))
        self._thread.shutdown(wait=False)
        if reusable:  # otherwise the thread may be inside a function that was given up
            await asyncio.shield(asyncio.wrap_future(done))


async def _connect_in_thread(
    database: sql.Database[H],
    timeout: float,
    handle: Callable[[sql.Connection[H], ThreadPoolExecutor], T],
) -> sql.Connection[T]:
    thread = ThreadPoolExecutor(1, "decree-" + database.resource)
    opening: Future[sql.Connection[H]] = thread.submit(lambda: drive(database._connect(timeout)))
    try:
        inner = await asyncio.wrap_future(opening)
    except BaseException:
        thread.submit(lambda: drive(opening.result().release(False)))  # if it opens after all
        thread.shutdown(wait=False)
        raise
    return _Connection(inner, thread, handle(inner, thread))


class Threaded(sql.AsyncDatabase[InThread[H]]):
    """Makes any blocking database, such as Django's, one for the asyncio form."""

    def __init__(self, database: sql.Database[H]) -> None:
        super().__init__(database.resource)
        self._database = database

    async def _connect(self, timeout: float) -> sql.Connection[InThread[H]]:
        return await _connect_in_thread(self._database, timeout, InThread)
