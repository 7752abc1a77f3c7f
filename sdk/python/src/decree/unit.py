"""What the function of an `atomic` or a `join` works with."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._carry import TRANSACTION_HEADER, receipts_of
from ._failure import Failure, describe
from ._loop import drive, lift
from ._wire import check_response
from ._work import Work
from .errors import WrongState
from .ops import Op, _encode
from .sql import AsyncDatabase, Database, Isolation

H = TypeVar("H")
R = TypeVar("R")


class _Unit:
    def __init__(self, work: Work) -> None:
        self._work = work

    def apply(self, *ops: Op) -> None:
        """Adds operations on the shards. They run at the commit, whose result has their reads."""
        self._work.check_open()
        _encode(ops)
        self._work.ops.extend(ops)

    def respond(self, response: str | bytes) -> None:
        """Sets `Result.response`, which every later call under the same name gets too."""
        self._work.check_open()
        self._work.response = check_response(response)

    def expect_rows(self, affected: int, want: int) -> None:
        """Aborts with `CheckFailed` unless a statement affected the rows that it should."""
        if affected != want:
            failure = Failure("check_failed", f"the statement affected {affected} rows, not {want}")
            self._work.fail(failure)
            raise failure.outcome("aborted")

    async def _send(self, call: Callable[[dict[str, str]], Awaitable[R]]) -> R:
        work = self._work
        work.check_open()
        if not work.transaction:
            raise WrongState("no other service can join an atomic; use begin, or the middleware")
        try:
            response = await work.calling(call({TRANSACTION_HEADER: work.transaction}))
            if not (receipts := receipts_of(response)):
                work.fail(Failure("cancelled", "a service has answered with no 2xx status"))
            work.receipts += receipts
        except BaseException as error:
            work.fail(Failure("cancelled", describe(error), error))
            raise
        return response


class Unit(_Unit):
    """One process's share of a transaction: its SQL branches, and its operations on the shards."""

    def connect(self, database: Database[H], isolation: Isolation | None = None) -> H:
        """Returns the unit's connection to a database. The first call begins a branch there."""
        return drive(self._work.connect(database, isolation))

    def send(self, call: Callable[[dict[str, str]], R]) -> R:
        """Is `Transaction.send` within a join, and passes the receipts on with this unit's."""
        return drive(self._send(lift(call)))


class AsyncUnit(_Unit):
    """`Unit` for the asyncio form."""

    async def connect(self, database: AsyncDatabase[H], isolation: Isolation | None = None) -> H:
        """Returns the unit's connection to a database. The first call begins a branch there."""
        return await self._work.connect(database, isolation)

    async def send(self, call: Callable[[dict[str, str]], Awaitable[R]]) -> R:
        """Is `AsyncTransaction.send` within a join, and passes the receipts on with this unit's."""
        return await self._send(call)
