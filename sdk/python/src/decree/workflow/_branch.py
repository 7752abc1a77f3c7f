"""One line of a function's control flow, and how branches wait for each other."""

from collections.abc import Callable
from typing import NoReturn

from .._failure import describe
from .._wire import check_name
from ..errors import Invalid
from ._coroutine import Coroutine, Unwind
from ._events import ENDING, Event
from ._run import Entry, Op, Run, digest, logger
from .errors import Cancelled, Continue, Failure, _error_of
from .step import _Step

_MAX_BRANCHES = 1000
_MAX_REFUSALS = 100_000


class Fault(BaseException):
    """A mistake in the function. It parks the run, and `except Exception` must not hide it."""


def check_text(what: str, text: str) -> None:
    try:
        check_name(text, what, required=True)
    except Invalid as error:
        raise Fault(str(error)) from None


def _earliest(branches: "list[Branch]", *, failed: bool = False) -> "Branch | None":
    ended = (b for b in branches if b.ended and (not failed or b.error is not None))
    return min(ended, key=lambda b: b.ended, default=None)


class Branch:
    """Its methods are for its own coroutine."""

    def __init__(
        self, run: Run, parent: "Branch | None", body: "Callable[[Branch], Exception | None]"
    ) -> None:
        self.run, self.parent = run, parent
        self.children: list[Branch] = []
        """Those that have not ended, or whose failure nobody has seen."""
        self.cancelled: bool = parent is not None and parent.cancelled
        self.op: Op | None = None
        self.ended = 0
        """Its place among the run's ends, from 1."""
        self.error: Exception | None = None
        self._refusals = 0
        self.coroutine = Coroutine(lambda: self._live(body))
        run.alive.append(self)
        run.runnable.append(self)

    def _live(self, body: "Callable[[Branch], Exception | None]") -> None:
        run = self.run
        try:
            self.error = body(self)
        except BaseException as error:
            if not run.closing:
                run.stop(self.explain(error))
            return
        run.ends += 1
        self.ended = run.ends
        run.alive.remove(self)
        if self.error is None:
            self._seen()
        run.wake_joining()

    def explain(self, error: BaseException) -> str:
        if isinstance(error, Fault):
            return str(error)
        if not self.run.replaying:
            logger.error("the run %r has raised an error", self.run.info["name"], exc_info=error)
        return f"{type(error).__name__}: {describe(error)}"

    def guard(self, code: Callable[[], object]) -> Exception | None:
        """Calls users' code. A cancel is the way out of a fault, and makes it a plain failure."""
        try:
            code()
        except (Failure, Continue) as error:
            return error
        except BaseException as error:
            if self.run.closing:
                raise Unwind from None
            why = self.explain(error)
            if not self.run.take_cancel():
                raise Fault(why) from None
            return Failure(why)
        return None

    def enter(self) -> None:
        """Begins each call from the function."""
        if self.run.closing:
            raise Unwind
        if not self.coroutine.is_current or self.run.current is not self:
            raise Fault(
                "a workflow's context was used outside of its function: in a step, in another "
                "thread, or in a branch that has its own"
            )
        self.run.take_cancel()

    def emit(self, entry: Entry) -> Event:
        """Returns the event as the history has it. It does not return if that has another."""
        run, event = self.run, entry.event
        if event.kind not in ENDING and (why := run.over_limit()):
            raise Fault(why)
        if not run.history:
            run.add(entry)
            return event
        if not run.next_is(event.kind, event.name):
            self.diverge(f"the history has {run.history[0]}, and the code has {event}")
        return run.take()

    def diverge(self, why: str) -> NoReturn:
        self.run.diverge(why)
        while True:
            self.coroutine.pause()

    def cancel(self) -> None:
        self.cancelled = True
        if self.op and self.op.began.kind != "undo":
            self.op.interrupted = True
        for child in self.children:
            child.cancel()
        self.run.wake_joining()

    def refuse(self, step: str = "") -> Cancelled:
        """A cancelled branch's calls do not wait, so a loop that ignores them would never end."""
        self._refusals += 1
        if self._refusals > _MAX_REFUSALS:
            raise Fault("it keeps ignoring Cancelled")
        return Cancelled(step, "it was cancelled")

    def begin(self, entry: Entry) -> Op:
        self.enter()
        check_text("name of a step", entry.event.name)
        if self.cancelled and entry.event.kind != "undo":
            raise self.refuse(entry.event.name)
        number = self.run.length
        began = self.emit(entry)
        return Op(number, began, self, began.until_ms)

    def wait(self, op: Op) -> str:
        self.op = self.run.ops[op.number] = op
        while op.outcome is None:
            self.coroutine.pause()
        if op.outcome.failure != "none" or op.outcome.kind == "failed":
            raise _error_of(op.began.name, op.outcome)
        return op.outcome.value

    def undo(self, of: "Callable[[Branch], bool]") -> None:
        """Takes back some branches' steps, the latest first. An undo parks, and never fails."""
        due = [each for each in self.run.undos if of(each.by)]
        self.run.undos = [each for each in self.run.undos if not of(each.by)]
        for each in reversed(due):
            op = self.begin(Entry(Event("undo", each.step.name), lazy=True))
            op.step = _Step(each.step.name, each.step.undo, None, each.step.policy)
            op.key, op.undoes = digest(each.key), each.key
            self.wait(op)

    def _seen(self) -> None:
        if self.parent and self in self.parent.children:
            self.parent.children.remove(self)

    def _left_alone(self, others: "list[Branch]") -> bool:
        """Whether a cancelled branch would wait for one that is not, or that never ends."""
        stays = self.run.deadlocked
        return self.cancelled and any(not b.ended and (stays or not b.cancelled) for b in others)

    def _wait_until(self, holds: Callable[[], object]) -> None:
        while not holds():
            self.run.joining.append(self)
            self.coroutine.pause()

    def _stop_all(self, others: "list[Branch]") -> None:
        for other in others:
            if not other.ended:
                other.cancel()
        self._wait_until(lambda: all(other.ended for other in others))
        for other in others:
            other._seen()

    def go(self, body: "Callable[[Branch], object]") -> "Branch":
        """Begins a branch, which runs once this one waits."""
        self.enter()
        if len(self.run.alive) > _MAX_BRANCHES:
            raise Fault(f"{_MAX_BRANCHES} branches are under way, which is the limit")
        child = Branch(self.run, self, lambda own: own.join(own.guard(lambda: body(own))))
        self.children.append(child)
        return child

    def join(self, error: Exception | None) -> Exception | None:
        """Ends a function: none of its branches outlives it, and no failure of theirs is unseen."""
        self.enter()
        if error is None:
            return self.all(list(self.children))
        self._stop_all(list(self.children))
        return error

    def all(self, others: "list[Branch]") -> Exception | None:
        self.enter()
        self._wait_until(
            lambda: (
                _earliest(others, failed=True)
                or all(other.ended for other in others)
                or self._left_alone(others)
            )
        )
        if self._left_alone(others):
            return self.refuse()
        failed = _earliest(others, failed=True)
        self._stop_all(others)
        return failed.error if failed else None

    def first(self, others: "list[Branch]") -> "Branch":
        self.enter()
        if not others:
            raise Fault("first has no branch to wait for")
        self._wait_until(lambda: _earliest(others) or self._left_alone(others))
        winner = _earliest(others)
        if self._left_alone(others) or winner is None:
            raise self.refuse()
        self._stop_all(others)

        def race_of(by: Branch | None) -> Branch | None:
            while by is not None and by not in others:
                by = by.parent
            return by

        def lost(by: Branch | None) -> bool:
            return race_of(by) not in (None, winner)

        self.run.give_back(lost)
        if self.parent is None:  # the winner's signals are in no other race
            self.run.taken = [each for each in self.run.taken if race_of(each.taker) is not winner]
        self.undo(lost)
        return winner
