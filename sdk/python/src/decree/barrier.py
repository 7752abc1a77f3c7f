"""A service's side of sagas, TCC and events, whose calls come twice, late and out of order.

A barrier runs a handler and the record of its call in one local transaction, so that:

- a duplicate does nothing, and gives the first result or refusal;
- a cancel or a compensation whose try or action took no effect does nothing;
- a try or an action that comes after its cancel or compensation is refused.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl

from ._barrier_sql import DIALECTS, READ
from ._failure import codes
from ._loop import Facade, backoff, blocking, drive, lift
from ._scope import Scope
from ._wire import dumps, loads, utf8
from .errors import Invalid, Refused, WrongState
from .outbox import Event
from .sql import FINISH_TIMEOUT, Alarm, AsyncDatabase, Connection, Database, Source, check_form

H = TypeVar("H")

_OPENING = ("action", "try", "callback")
_UNDOING = ("compensate", "cancel")
_MAX_ID_BYTES = 128
_DEADLOCK_TRIES = 5
_CONNECT_TIMEOUT = 10.0


class Working(Exception):
    """Raise it from a handler to be called again soon. Its writes roll back."""


class _Recorded(Refused):
    """A refusal that the branch's row repeats to every later call."""


@dataclass(frozen=True)
class Call:
    """One request from the cluster. An action and its compensation share `gid` and `branch`."""

    gid: str
    branch: str
    op: str
    payload: bytes = b""
    age: int = 0
    """For a retry or a compensation: the seconds since the action was first tried."""

    def __post_init__(self) -> None:
        if not all(0 < len(utf8("id", id)) <= _MAX_ID_BYTES for id in (self.gid, self.branch)):
            raise Invalid(f"a call needs a gid and a branch_id, of at most {_MAX_ID_BYTES} bytes each")
        if self.op not in (*_OPENING, *_UNDOING, "confirm"):
            raise Invalid(
                f"the op {self.op!r:.20} is none of action, compensate, callback, try, confirm and cancel"
            )

    @classmethod
    def read(cls, target: str, header: Callable[[str], str | None], body: bytes) -> "Call":
        """Takes a request's path with its query, the like of `request.headers.get`, and its body."""
        query = dict(reversed(parse_qsl(target.partition("?")[2])))
        age = header("Decree-Age") or ""
        seconds = int(age) if age.isascii() and age.isdigit() and len(age) <= 10 else 0
        return cls(query.get("gid", ""), query.get("branch_id", ""), query.get("op", ""), body, seconds)


@dataclass(frozen=True)
class Reply:
    """What to answer the cluster with."""

    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "text/plain"})


@dataclass(frozen=True)
class _Row:
    state: str
    first: bytes | None = None
    """The result or the refusal of the action or the try."""
    second: bytes | None = None


class _Barrier(Generic[H]):
    def __init__(self, database: Source[H], blocking: bool) -> None:
        check_form(database, blocking)
        self._database, self._blocking = database, blocking

    @contextlib.asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Connection[H]]:
        connection, clean = await self._database._connect(_CONNECT_TIMEOUT), False
        try:
            if connection.dialect == "mysql":
                # Or after a deadlock each statement of a handler that goes on would commit by itself.
                await connection.execute("SET autocommit = 0")
            await connection.execute("BEGIN")
            yield connection
            await connection.execute("COMMIT")
            clean = True
        except Exception:
            with contextlib.suppress(Exception), Alarm(connection, time.monotonic() + FINISH_TIMEOUT):
                await connection.execute("ROLLBACK")
                clean = True
            raise
        finally:
            if not clean:
                connection.interrupt()
            await connection.release(clean and not connection.interrupted)

    async def create_table(self) -> None:
        """Creates `decree_barrier`, unless it exists. Several processes may call it at once."""
        async with self._transaction() as connection:
            await connection.execute(DIALECTS[connection.dialect].schema)

    async def prune(self, age: timedelta) -> int:
        """Deletes and counts the rows that have not changed for so long, but open reservations."""
        if age < timedelta(0):
            raise Invalid("the age is negative")
        deleted, micros = 0, (age // timedelta(microseconds=1),)
        while True:
            async with self._transaction() as connection:
                statements = DIALECTS[connection.dialect]
                [(count,)] = await connection.execute(statements.prune, micros)
                if not count:
                    return deleted
                await connection.execute(statements.mark_pruned, micros)
            deleted += count

    async def _pass(self, call: Call, handler: Callable[[H], Awaitable[object]]) -> bytes:
        for retry in range(_DEADLOCK_TRIES):
            try:
                row = await self._once(call, handler)
                break
            except Exception as error:
                if not codes(error)[0].startswith("40") or retry == _DEADLOCK_TRIES - 1:
                    raise
            await (lift(time.sleep) if self._blocking else asyncio.sleep)(backoff(0.002, 0.016, retry))
        if call.op not in _OPENING:
            return row.second or b""
        if row.state == "refused":
            raise _Recorded((row.first or b"").decode(errors="replace"))
        if row.state == "undone":
            raise _Recorded("it came after its cancel or compensation")
        return row.first or b""

    async def _once(self, call: Call, handler: Callable[[H], Awaitable[object]]) -> _Row:
        async with self._transaction() as connection:
            statements, key = DIALECTS[connection.dialect], (call.gid, call.branch)
            # The insert comes first and locks the row. A locking read of a missing row would take
            # a gap lock in MySQL, on which two cancels deadlock.
            await connection.execute(statements.claim, key)
            before = _Row(*(await connection.execute(READ, key))[0])
            if before.state == "new" and call.age:
                # Taken for the first, a compensation would undo nothing, and a retry run again.
                [(pruned,)] = await connection.execute(statements.may_be_pruned, (call.age * 10**6,))
                if pruned:
                    raise WrongState(
                        "the barrier may have pruned its record of this step; "
                        "see what the service has done, and resolve the step"
                    )
            after = await _advance(before, call.op, connection, handler)
            if after.state != before.state:
                await connection.execute(statements.write, (*vars(after).values(), *key))
        return after

    async def _handle(self, call: Call, handler: Callable[[H], Awaitable[object]]) -> Reply:
        try:
            return Reply(200, await self._pass(call, handler), {"Content-Type": "application/json"})
        except Refused as refusal:
            reply = Reply(409, str(refusal).encode(errors="replace"))
            if isinstance(refusal, _Recorded):
                reply.headers["Decree-Refusal"] = "final"
            return reply
        except Working as error:
            return Reply(425, str(error).encode(errors="replace"))
        except Exception as error:
            logging.getLogger("decree").exception("the %s of %r has failed", call.op, call.gid)
            return Reply(500, str(error).encode(errors="replace"))

    async def _consume(self, consumer: str, event: Event, handler: Callable[[H], Awaitable[object]]) -> bool:
        if not event.id:
            raise Invalid("the event has no id")
        if (size := len(utf8("consumer", consumer))) > (most := _MAX_ID_BYTES - len("inbox:")):
            raise Invalid(f"the consumer's name has {size} bytes; the limit is {most}")
        ran = False

        async def handle(connection: H) -> None:
            nonlocal ran
            ran = True
            await handler(connection)

        with contextlib.suppress(_Recorded):
            await self._pass(Call(event.id, "inbox:" + consumer, "action"), handle)
        return ran


async def _call(connection: Connection[H], handler: Callable[[H], Awaitable[object]]) -> bytes | None:
    watch = connection.watch
    watch.scope, watch.open = Scope(watch.note), True
    try:
        with watch.scope.entered():
            result = await handler(connection.handle)
        await connection.flush()
    finally:
        watch.open = False
    if watch.failed:
        raise watch.failed
    if watch.rolled_back or watch.busy:
        raise watch.last or WrongState("the handler has rolled back, or left a statement running")
    # After a COMMIT in a statement's text, the record would not be in the work's transaction.
    await connection.execute("RELEASE SAVEPOINT decree_barrier")
    return None if result is None else dumps("result", result).encode()


async def _advance(
    row: _Row, op: str, connection: Connection[H], handler: Callable[[H], Awaitable[object]]
) -> _Row:
    """Returns the row as a call leaves it."""
    if op in _OPENING:
        if row.state != "new":
            return row
        await connection.execute("SAVEPOINT decree_barrier")
        try:
            return _Row("reserved" if op == "try" else "done", await _call(connection, handler))
        except Refused as refusal:  # it is recorded too, or a late duplicate might succeed
            await connection.execute("ROLLBACK TO SAVEPOINT decree_barrier")
            return _Row("refused", str(refusal).encode(errors="replace"))
    undoes = op in _UNDOING
    if row.state in (("undone", "refused") if undoes else ("confirmed",)):
        return row
    if undoes and row.state == "new":
        return replace(row, state="undone")
    if row.state not in (("done", "reserved") if undoes else ("reserved",)):
        raise WrongState(f"a {op} came for a branch that the barrier has as {row.state}")
    await connection.execute("SAVEPOINT decree_barrier")
    return _Row("undone" if undoes else "confirmed", row.first, await _call(connection, handler))


class AsyncBarrier(_Barrier[H]):
    """`Barrier` for the asyncio form."""

    def __init__(self, database: AsyncDatabase[H]) -> None:
        super().__init__(database, blocking=False)

    async def run(self, call: Call, handler: Callable[[H], Awaitable[object]]) -> Any:
        return loads((await self._pass(call, handler)).decode())

    async def handle(self, call: Call, handler: Callable[[H], Awaitable[object]]) -> Reply:
        return await self._handle(call, handler)

    async def consume(self, consumer: str, event: Event, handler: Callable[[H], Awaitable[object]]) -> bool:
        return await self._consume(consumer, event, handler)


class Barrier(Facade[_Barrier[H]]):
    """Keeps a row for each branch and each event in the table `decree_barrier`.

    A handler gets the database's connection, and may run again after a deadlock.
    """

    def __init__(self, database: Database[H]) -> None:
        super().__init__(_Barrier(database, blocking=True))

    create_table = blocking(_Barrier[Any].create_table)
    prune = blocking(_Barrier[Any].prune)

    def run(self, call: Call, handler: Callable[[H], object]) -> Any:
        """Runs the handler unless the branch's record says otherwise, and returns its JSON result."""
        return loads(drive(self._inner._pass(call, lift(handler))).decode())

    def handle(self, call: Call, handler: Callable[[H], object]) -> Reply:
        """Is `run` with an HTTP answer: 409 for `Refused`, 425 for `Working`, or else 500."""
        return drive(self._inner._handle(call, lift(handler)))

    def consume(self, consumer: str, event: Event, handler: Callable[[H], object]) -> bool:
        """Is the inbox: it runs the handler once for each event's id, and reports whether it did.

        Once it returns, acknowledge the event. After `Refused`, the event counts as handled.
        """
        return drive(self._inner._consume(consumer, event, lift(handler)))
