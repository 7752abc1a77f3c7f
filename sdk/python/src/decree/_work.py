"""The life of a unit: its function, its branches' votes, and their end."""

import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, get_args

from ._branch import Branch, look_up
from ._failure import Failure, chain, classify, codes, describe
from ._link import Link
from ._loop import drive
from ._scope import Scope
from ._wire import Json
from .errors import Invalid, Unavailable, WrongState
from .ops import Op
from .sql import Isolation, Source, check_form

H = TypeVar("H")

_MAX_RESERVE = 1.0


class Work:
    def __init__(self, link: Link, gtrid: str, deadline: float, transaction: str = "") -> None:
        self.link, self.gtrid, self.transaction = link, gtrid, transaction
        # It ends early enough to leave time for the outcome.
        self.deadline = deadline - min((deadline - time.monotonic()) / 5, _MAX_RESERVE)
        self.branches: list[Branch] = []
        self.ops: list[Op] = []
        self.receipts: list[str] = []
        self.response = b""
        self.failure: Failure | None = None
        self.unfinished = False
        self.suspect = False
        """A connection may lead to a former primary, and a pool that kept it would fail for good."""
        self._handles: dict[Source[Any], Any] = {}
        self._connecting: set[Source[Any]] = set()
        self._isolations: dict[Source[Any], Isolation | None] = {}
        self._scope, self._thread = Scope(self._doom, self._join), threading.get_ident()
        self._calls = 0
        self._open = True

    def check_open(self) -> None:
        if not self._open:
            raise WrongState("the unit was used after its function had returned")

    def fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure

    def _doom(self, error: Exception) -> None:
        self.fail(Failure("cancelled", describe(error), error))

    def _join(self, database: Source[Any]) -> bool:
        """Another thread's connection could not be prepared from this one."""
        if not self.link.blocking or threading.get_ident() != self._thread or database in self._handles:
            return False
        drive(self.connect(database, None))
        return True

    def interrupt(self) -> None:
        """Brings the deadline forward to now, from any thread."""
        self.deadline = time.monotonic()
        for branch in list(self.branches):
            branch.alarm.ring()

    async def connect(self, database: Source[H], isolation: Isolation | None) -> H:
        self.check_open()
        check_form(database, self.link.blocking)
        if isolation is not None and isolation not in get_args(Isolation):
            raise Invalid(f"{isolation!r:.40} is no isolation level")
        if database not in self._handles:
            if database in self._connecting:
                raise WrongState(f"the unit is connecting to {database.resource} already")
            self._connecting.add(database)
            try:
                self._handles[database] = await self._enlist(database, isolation)
            except Failure as failure:
                self.fail(failure)
                raise Unavailable(failure.reason) from failure.error
            except BaseException as error:
                self.fail(self.diagnose(database.resource, error))
                raise
            finally:
                self._connecting.discard(database)
            self._isolations[database] = isolation
        elif isolation not in (None, self._isolations[database]):
            late = WrongState(f"the branch in {database.resource} has begun with another isolation level")
            self._doom(late)
            raise late
        handle: H = self._handles[database]
        return handle

    async def _enlist(self, database: Source[H], isolation: Isolation | None) -> H:
        resource = await look_up(self, database.resource)
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        try:
            connection = await database._connect(left)
        except Exception as error:
            reason = f"cannot connect to {database.resource}: {describe(error)}"
            raise Failure("unavailable", reason, error) from None
        if not self._open:
            await connection.release(True)
            self.check_open()
        connection.watch.scope = self._scope
        branch = Branch(self, resource, connection)
        self.branches.append(branch)
        await branch.begin(isolation)
        return connection.handle

    def diagnose(self, resource: str, error: BaseException) -> Failure:
        state, code = codes(error)
        if time.monotonic() < self.deadline or (state and code not in ("57014", "1205")):
            return classify(resource, error)
        reason = f"timed out in {resource}" if resource else "timed out"
        if resource and (holding := [b.name for b in self.branches if b.name != resource]):
            reason += (
                f" while holding locks in {', '.join(holding)}; if another transaction locks the "
                "same rows in the opposite order, this is a deadlock that neither database can see"
            )
        return Failure("timed_out", reason, error)

    async def run(self, fn: Callable[[], Awaitable[object]]) -> None:
        """Calls the function. It raises a `Failure`, or else an error that is the function's own."""
        own: Exception | None = None
        try:
            async with self.link.limit(self.deadline):
                with self._scope.entered():
                    await fn()
                for branch in self.branches:
                    watch = branch.connection.watch
                    if not (self.failure or watch.failed or watch.rolled_back or watch.busy):
                        await branch.connection.flush()
        except Exception as error:
            own = error
        finally:
            self._open = False
            for branch in self.branches:
                branch.connection.watch.open = False
        if failure := self.failure or self._judge(own):
            self.fail(failure)
            raise failure
        if own:
            raise own

    def _judge(self, own: Exception | None) -> Failure | None:
        for branch in self.branches:
            watch = branch.connection.watch
            if watch.ended:
                return branch.ended()
            if watch.failed:
                return self.diagnose(branch.name, watch.failed)
            repeated = codes(own)[0] == "25P02"  # it only says that an earlier statement failed
            if watch.last and (watch.last in chain(own) or repeated):
                return self.diagnose(branch.name, watch.last)
        if own:
            late = isinstance(own, TimeoutError) and time.monotonic() >= self.deadline
            return self.diagnose("", own) if late or codes(own)[0] else None
        for branch in self.branches:
            watch = branch.connection.watch
            if watch.rolled_back and watch.last:
                return self.diagnose(branch.name, watch.last)
            if watch.rolled_back:
                return Failure("cancelled", f"{branch.name}: the application has rolled back")
        if self._connecting or self._calls or any(b.connection.watch.busy for b in self.branches):
            return Failure("cancelled", "the function returned while its work was under way")
        return None

    async def calling(self, call: Awaitable[H]) -> H:
        """Awaits a call to a service, whose receipt must come before the function returns."""
        self._calls += 1
        try:
            return await call
        finally:
            self._calls -= 1

    async def each(self, step: Callable[[Branch], Awaitable[None]]) -> None:
        for branch in self.branches:
            try:
                await step(branch)
            except Exception as error:
                failure = error if isinstance(error, Failure) else self.diagnose(branch.name, error)
                self.fail(failure)
                raise failure from None

    async def prepare(self) -> list[Json]:
        await self.each(Branch.prepare)
        for branch in self.branches:  # an answer that comes late can still be applied
            branch.alarm.disarm()
        return [branch.vote for branch in self.branches]

    def heard(self, cause: str) -> None:
        """Takes the cause of the cluster's answer."""
        self.suspect = cause == "unavailable"
        if cause == "wrong_resource":
            self.link.resources.clear()

    async def end(self, verdict: str) -> None:
        """Gives each branch its verdict and its connection back. Only the first call counts."""
        trusted = not self.suspect and not (self.failure and self.failure.cause == "unavailable")
        interruption: BaseException | None = None
        branches, self.branches = self.branches, []
        for branch in branches:
            try:
                if not await branch.end(verdict, trusted):
                    self.unfinished = True
            except BaseException as error:  # a cancel must not leak the other connections
                interruption = error
        if interruption:
            raise interruption
