"""One call of a step's or an undo's function, in a thread of its own."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal

from .._failure import describe
from .._loop import after, backoff
from .._wire import Json, line
from ..errors import Invalid, Refused
from ._events import Event, encode
from ._run import Op, Run, logger
from .errors import _causes_of
from .step import Attempt, _Parking

GRACE = 5.0
"""How long a cancelled try may take to return. It outlasts the clean-up of an atomic one."""
_PROGRESS_PAUSE = 10.0


class Hang(Exception):
    """For the test kit: the try neither ends nor keeps its run awake."""


@dataclass
class Outcome:
    kind: Literal["done", "failed", "refused", "parks", "hangs"]
    value: str = ""
    """The result, or the error's text."""
    unfinished: str = ""
    causes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Message:
    """From a try: an outcome, a request for its record, or else progress."""

    sender: "Try"
    outcome: Outcome | None = None
    value: str = ""
    record: Future[Json] | None = None

    @property
    def current(self) -> bool:
        """False for a try that was given up, or whose step an operator has resolved."""
        return self.sender.op.flight is self.sender and self.sender.op.outcome is None


class Try:
    def __init__(self, op: Op, post: Callable[[Message], None]) -> None:
        assert op.step is not None
        assert op.step.action is not None
        self.op, self.name, self.action, self.policy = op, op.step.name, op.step.action, op.step.policy
        default = 10 if self.action.atomic else math.inf if self.policy.heartbeat_timeout else 60
        self.timeout = self.policy.timeout or default
        self.attempt = Attempt(op.key, op.undoes, op.tries + 1, op.progress, self._beat)
        self.progress, self.hangs = op.progress, False
        self._post, self._told = post, -math.inf
        self._ended = threading.Lock()
        self._timers: dict[str, Future[None]] = {}

    @property
    def ended(self) -> bool:
        return self._ended.locked()

    def start(self, call: Callable[["Try"], Outcome]) -> None:
        if self.timeout < math.inf:
            self._cancel_after("timeout", self.timeout, "has passed its time-out of")
        self._expect_heartbeat()
        self.attempt._on_cancel(self._give_grace)
        threading.Thread(target=self._main, args=(call,), name="step", daemon=True).start()

    def _cancel_after(self, timer: str, limit: float, what: str) -> None:
        if earlier := self._timers.get(timer):
            earlier.cancel()
        self._timers[timer] = after(limit, lambda: self.attempt._cancel(f"the try {what} {limit} s"))

    def _expect_heartbeat(self) -> None:
        if limit := self.policy.heartbeat_timeout:
            self._cancel_after("heartbeat", limit, "has sent no heartbeat for")

    def _give_grace(self) -> None:
        """A function that ignores its cancel must not hold the run for ever."""
        if not self.ended:
            late = Outcome("failed", self.attempt._why + ", and it has not returned")
            self._timers["grace"] = after(GRACE, lambda: self._end(late))

    def _beat(self, progress: str) -> None:
        self._expect_heartbeat()
        self.progress = progress
        if time.monotonic() - self._told >= _PROGRESS_PAUSE:
            self._told = time.monotonic()
            self._post(Message(self, value=progress))

    def result(self, value: object) -> str:
        """A result that could not come back in a replay parks the run before it is logged."""
        try:
            return "" if self.op.undoes else encode("step's result", value)
        except Invalid as error:
            raise _Parking(str(error)) from None

    def record(self, value: str) -> Future[Json]:
        """Asks for the operation that logs an atomic step's result."""
        future = Future[Json]()
        self.attempt._on_cancel(future.cancel)
        self._post(Message(self, value=value, record=future))
        return future

    def _main(self, call: Callable[["Try"], Outcome]) -> None:
        outcome = Outcome("parks", "the step's error has no text")
        try:
            outcome = call(self)
        except BaseException as error:
            outcome = self._failed(error)
        finally:
            self._end(outcome)

    def _failed(self, error: BaseException) -> Outcome:
        why, text, causes = self.attempt._why, describe(error), _causes_of(error)
        if why and why not in text:
            text = f"{why}: {text}"
        if isinstance(error, Hang):
            return Outcome("hangs")
        if isinstance(error, _Parking) or not (why or isinstance(error, Exception)):
            return Outcome("parks", text)
        logger.info("a try of %r has failed", self.name, exc_info=error)
        return Outcome("refused" if isinstance(error, Refused) else "failed", text, causes=causes)

    def _end(self, outcome: Outcome) -> None:
        if self._ended.acquire(blocking=False):
            for timer in list(self._timers.values()):
                timer.cancel()
            self._post(Message(self, outcome))

    def failure(self, run: Run, outcome: Outcome) -> Event:
        """Says what follows its error."""
        op, policy, undoing = self.op, self.policy, bool(self.op.undoes)
        event = Event("failed", op=op.number, tries=op.tries + 1, error=line(outcome.value))
        attempts = policy.undo_attempts if undoing else policy.attempts
        exhausted = attempts is not None and op.failures + 1 >= attempts
        refused = outcome.kind == "refused"
        parks = undoing if refused else exhausted and (undoing or run.no_return)
        if op.interrupted:
            event.failure, event.error = "cancelled", "it was cancelled"
        elif parks or outcome.kind == "parks":
            event.kind = "parked"
        elif refused or exhausted:
            event.failure, event.causes = "refused" if refused else "exhausted", outcome.causes
        else:
            most = policy.max_backoff or max(policy.backoff, 60)
            event.kind = "retrying"
            event.until_ms = run.after(backoff(policy.backoff, most, op.failures, 0.2))
        return event
