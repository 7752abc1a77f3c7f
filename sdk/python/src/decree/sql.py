"""What the adapters for drivers and ORMs have in common."""

import contextlib
import contextvars
import math
import os
import re
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Literal, TypeVar

from ._failure import codes
from ._loop import after
from ._scope import Scope
from ._xa import check_resource
from .errors import WrongState

H = TypeVar("H", covariant=True)
Dialect = Literal["postgres", "mysql"]
Isolation = Literal["read uncommitted", "read committed", "repeatable read", "serializable"]
Rows = list[tuple[Any, ...]]

FINISH_TIMEOUT = 3.0
"""Bounds a clean-up. What takes longer is left to the cluster."""

_SAVEPOINT = re.compile(
    r"\s*(?:(SAVEPOINT)|ROLLBACK\s+(?:WORK\s+)?TO(?:\s+SAVEPOINT)?)\s+[`\"]?([\w$]+)[`\"]?\s*;?\s*",
    re.IGNORECASE,
)
_own = contextvars.ContextVar("decree_own_statement", default=False)


class Watch:
    """Sees the application's statements on one connection, so that no failure can be ignored."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._savepoints: dict[str, BaseException | None] = {}
        self.open = False
        """The application may run statements."""
        self.scope: Scope | None = None
        """Whose transaction it is. A snapshot's is nobody's."""
        self.busy = 0
        self.deadline = math.inf
        self.last: BaseException | None = None
        self.failed: BaseException | None = None
        """A failure after which the database would go on without the statement."""
        self.rolled_back = False
        self.ended = False
        """A statement's text has ended the transaction."""

    @property
    def own(self) -> bool:
        return _own.get()

    @staticmethod
    @contextlib.contextmanager
    def bypassed() -> Iterator[None]:
        """Surrounds the SDK's own statements."""
        token = _own.set(True)
        try:
            yield
        finally:
            _own.reset(token)

    @contextlib.contextmanager
    def statement(self) -> Iterator[None]:
        if self.own:
            yield
            return
        if not self.open:
            raise WrongState("the connection was used after the function that got it had returned")
        self.busy += 1
        try:
            yield
        except BaseException as error:
            self.note(error)
            raise
        finally:
            self.busy -= 1

    def note(self, error: BaseException) -> None:
        state, _ = codes(error)
        if state == "25P02":  # it only repeats that the transaction has failed
            return
        self.last = error
        # PostgreSQL fails the transaction itself, until a rollback to a savepoint.
        if self._dialect == "mysql" or not state:
            self.failed = self.failed or error

    def succeeded(self, statement: str) -> None:
        """A rollback to a savepoint undoes the failures since, and no earlier one."""
        if match := _SAVEPOINT.fullmatch(statement):
            name = match[2].lower()
            if match[1]:
                self._savepoints[name] = self.failed
            elif name in self._savepoints:
                self.failed = self._savepoints[name]

    def refuse(self, *_: object, **__: object) -> None:
        """Stands in for a driver's method that would end the transaction."""
        with self.statement():
            raise WrongState("the transaction is Decree's to end; return from the function instead")

    def roll_back(self) -> None:
        """Stands in for a driver's rollback. Raising would hide the error that has led to it."""
        self.rolled_back = True


class Connection(ABC, Generic[H]):
    """A database connection that the SDK has to itself. A blocking one's coroutines never suspend."""

    dialect: Dialect
    watch: Watch
    handle: H
    """What the application gets."""
    interrupted = False

    @abstractmethod
    async def execute(self, statement: str, args: Sequence[object] | None = None) -> Rows:
        """Runs one of the SDK's statements. One without rows gives a row with its count."""

    async def flush(self) -> None:
        """Sends what an ORM has held back."""

    def limit_lock_waits(self, original: tuple[int, int]) -> None:
        """Has MySQL end lock waits at the deadline, given the session's two time-outs."""

    async def restore(self) -> None:
        """Takes that back."""

    @abstractmethod
    def interrupt(self) -> None:
        """Breaks the connection off at once, from any thread."""

    @abstractmethod
    async def release(self, reusable: bool) -> None:
        """Gives the connection back to its pool, or else closes it. It raises no `Exception`."""

    async def row(self, query: str) -> list[str]:
        rows = await self.execute(query)
        if not rows:
            raise LookupError("the query gave no row")
        return [v.decode() if isinstance(v, bytes) else str(v or "") for v in rows[0]]


class Alarm:
    """Interrupts a connection at a deadline, and never once it has been disarmed."""

    def __init__(self, connection: Connection[Any], deadline: float) -> None:
        self._connection: Connection[Any] | None = connection
        self._lock = threading.Lock()
        self._timer = after(deadline - time.monotonic(), self.ring)

    def ring(self) -> None:
        with self._lock:
            if self._connection and not self._connection.interrupted:
                self._connection.interrupted = True
                self._connection.interrupt()

    def disarm(self) -> None:
        with self._lock:
            self._connection = None
        self._timer.cancel()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.disarm()


class Source(ABC, Generic[H]):
    """A database that the nodes know under the name `resource`."""

    def __init__(self, resource: str) -> None:
        self.resource = check_resource(resource)

    @abstractmethod
    async def _connect(self, timeout: float) -> Connection[H]: ...


class Database(Source[H]):
    """A database for the blocking form."""


class AsyncDatabase(Source[H]):
    """A database for the asyncio form."""


def check_form(database: Source[Any], blocking: bool) -> None:
    if blocking and not isinstance(database, Database):
        raise TypeError(f"the blocking form needs a Database, not {database!r}")
    if not blocking and not isinstance(database, AsyncDatabase):
        raise TypeError(f"the asyncio form needs an AsyncDatabase or Threaded, not {database!r}")


class Hooks:
    """Replaces methods of one driver's connection, for as long as the SDK has it."""

    def __init__(self, target: object, **methods: Callable[..., object]) -> None:
        self._attributes, self._names = vars(target), list(methods)
        self._attributes.update(methods)

    def remove(self) -> None:
        for name in self._names:
            self._attributes.pop(name, None)


def shut_down(descriptor: int) -> None:
    """Wakes whoever waits on a socket. Closing it would let the number be used again meanwhile."""
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as copy:
        copy.shutdown(socket.SHUT_RDWR)
