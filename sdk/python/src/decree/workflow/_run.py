"""A function's state, in step with its history. It has no I/O: an execution feeds it.

The function's branches run one at a time until all wait; then they hear one event, and run again.
So what the function does follows from the order of what it has heard, which the history keeps.
Every SDK must make the same choices here, or their histories would differ in meaning.
"""

import bisect
import hashlib
import logging
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._wire import Json
from ._coroutine import BLOCKED_AFTER
from ._events import HEARD, Event
from .step import _Step

if TYPE_CHECKING:
    from ._branch import Branch
    from ._try import Try

MAX_EVENTS, MAX_BYTES = 50_000, 16 << 20
EARLY_CANCEL = "early"  # heard where the history then ended, perhaps between two of its calls
KEPT_STATUS = "kept"  # published last by the history before

logger = logging.getLogger("decree.workflow")


@dataclass(eq=False)
class Entry:
    """An event that is not logged yet."""

    event: Event
    beside: Json | None = None
    """An operation that commits together with it."""
    heard: bool = False
    lazy: bool = False
    """It need not be logged before the next step."""
    accepted: int = 0


@dataclass(eq=False)
class Op:
    """Something that a branch waits for."""

    number: int
    began: Event
    branch: "Branch"
    until: int
    """When a timer, an await or a back-off ends. 0 is never, or for a step now."""
    outcome: Event | None = None
    interrupted: bool = False
    """It is to end as soon as it can. That takes an event, like any other end."""
    step: _Step | None = None
    key: str = ""
    undoes: str = ""
    tries: int = 0
    failures: int = 0
    """Since an operator's last retry."""
    last_error: str = ""
    parked: bool = False
    progress: str = ""
    # These two are an execution's, and no part of the history.
    flight: "Try | None" = None
    told: bool = False

    def resolved_by(self, event: Event) -> bool:
        named = event.kind == "resolved" and self.step is not None and self.began.name == event.name
        return named and (self.began.kind != "undo" or self.number < event.op)


@dataclass(eq=False)
class Signal:
    event: Event
    number: int
    taker: "Branch | None" = None


@dataclass(eq=False)
class Undo:
    step: _Step
    key: str
    by: "Branch"


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


class Run:
    def __init__(self, info: Json, now: Callable[[], int], accepted: int = 0) -> None:
        self.info, self.now = info, now
        self.accepted = accepted
        """How many messages the events have taken up."""
        self.history: deque[Event] = deque()
        """What is left to replay."""
        self._early: Event | None = None
        self.length = self._bytes = self.ends = 0
        self.unlogged: list[Entry] = []
        self.root: Branch | None = None
        self.current: Branch | None = None
        self.alive: list[Branch] = []
        self.runnable: deque[Branch] = deque()
        self.joining: list[Branch] = []
        self.ops: dict[int, Op] = {}
        """Those under way, oldest first."""
        self.signals: defaultdict[str, list[Signal]] = defaultdict(list)
        self.taken: list[Signal] = []
        """By branches that may yet lose a race."""
        self.undos: list[Undo] = []
        self.versions: dict[str, int] = {}
        self._uses: Counter[str] = Counter()
        self.cancelled = self.deadlocked = self.no_return = self.over = self.closing = False
        self.reason = self.unmatched = ""
        self.halt: tuple[str, str] | None = None
        """"stuck" or "diverged", and why."""

    def replay(self, history: list[Event], cancel: str, begin: Callable[[str], "Branch"]) -> None:
        """Runs the function to the end of a history, which starts with its input."""
        self.history = left = deque(history)
        if cancel and all(event.kind != "cancel" for event in history):
            self._early = Event("cancel", EARLY_CANCEL, error=cancel, at_ms=self.now())
            left.append(self._early)
        input = self.take().value
        if self.next_is("published", KEPT_STATUS):
            self.take()
        while left and left[0].kind == "signal":
            self.apply(self.take())
        self.root = begin(input)
        self.advance()
        while not self.halt and left:
            if left[0].kind in HEARD:
                self.apply(self.take())
            else:
                self.diverge(f"the history has {left[0]}, and the code {self._doing()}")
            self.advance()

    @property
    def replaying(self) -> bool:
        return bool(self.history) and self.history[0] is not self._early

    def next_is(self, kind: str, name: str) -> bool:
        return bool(self.history) and (self.history[0].kind, self.history[0].name) == (kind, name)

    def take(self) -> Event:
        event = self.history.popleft()
        if event is self._early:
            self.add(Entry(event, heard=True))
        else:
            self._count(event)
        return event

    def take_cancel(self) -> bool:
        """Hears an early cancel that is next, and reports whether the run is cancelled."""
        if self.next_is("cancel", EARLY_CANCEL):
            self.apply(self.take())
        return self.cancelled

    def _count(self, event: Event) -> None:
        self.length, self._bytes = self.length + 1, self._bytes + event.size + 4

    def add(self, entry: Entry) -> None:
        entry.accepted, entry.event.at_ms = self.accepted, entry.event.at_ms or self.now()
        self.unlogged.append(entry)
        self._count(entry.event)

    def hear(self, event: Event) -> None:
        self.add(Entry(event, heard=True))
        self.apply(event)
        self.advance()

    def advance(self) -> None:
        """Runs the branches until all wait."""
        while not self.halt and (self.runnable or self._match_signal() or self._break_deadlock()):
            self.current = branch = self.runnable.popleft()
            if not branch.coroutine.resume(lambda: len(self.history)):
                self.closing = True
                why = f"its function has been blocked for {BLOCKED_AFTER:.0f} s"
                self.halt = "stuck", why + "; only a step may wait or do I/O"
            self.current = None

    def wake_joining(self) -> None:
        self.runnable.extend(self.joining)
        self.joining = []

    def _break_deadlock(self) -> bool:
        if not self.cancelled or self.deadlocked or self.ops or not self.joining:
            return False
        self.deadlocked = True
        self.wake_joining()
        return True

    def apply(self, event: Event) -> None:
        op = self.ops.get(event.op)
        if event.kind == "signal":
            self.signals[event.name].append(Signal(event, self.length))
        elif event.kind == "cancel":
            assert self.root is not None
            self.cancelled, self.reason = True, event.error
            self.root.cancel()
        elif event.kind == "retry":
            for each in self.ops.values():
                if each.step:
                    each.until, each.failures, each.parked = 0, 0, False
        elif event.kind == "resolved":
            self._resolve(event)
        elif op is None:
            self.diverge(f"the history has news of event {event.op}, and the code {self._doing()}")
        elif event.kind in ("retrying", "parked"):
            op.tries, op.failures, op.last_error = event.tries, op.failures + 1, event.error
            op.until, op.parked = event.until_ms, event.kind == "parked"
        elif event.kind == "progress":
            op.progress = event.value
        else:
            self._settle(op, event)

    def _settle(self, op: Op, outcome: Event) -> None:
        op.outcome, op.branch.op = outcome, None
        del self.ops[op.number]
        self.runnable.append(op.branch)

    def _resolve(self, event: Event) -> None:
        """Takes the step of that name that has parked the run, or else the oldest."""
        matches = (op for op in self.ops.values() if op.resolved_by(event))
        match = min(matches, key=lambda op: not op.parked, default=None)
        if match is None:
            doing = self._doing()
            self.unmatched = f'no step "{event.name}" is under way to be resolved; the code {doing}'
        elif match.began.kind == "undo" and event.failure != "none":
            self.unmatched = f'the undo of "{event.name}" can be resolved only as done'
        else:
            self._settle(match, event)

    def _match_signal(self) -> bool:
        """Comes once every branch waits, so that an await which loses a race takes no signal."""
        takers = (
            op
            for op in self.ops.values()
            if op.began.kind == "await" and not op.interrupted and self.signals[op.began.name]
        )
        taker = min(takers, key=lambda op: self.signals[op.began.name][0].number, default=None)
        if taker is None:
            return False
        signal = self.signals[taker.began.name].pop(0)
        if taker.branch is not self.root:
            signal.taker = taker.branch
            self.taken.append(signal)
        self._settle(taker, signal.event)
        return True

    def give_back(self, of: Callable[["Branch | None"], bool]) -> None:
        """Has the signals that some branches have taken kept again, each in its place."""
        for signal in [each for each in self.taken if of(each.taker)]:
            self.taken.remove(signal)
            bisect.insort(self.signals[signal.event.name], signal, key=lambda each: each.number)

    def next_key(self, name: str) -> str:
        """Goes by a step's name and not its place, so that it outlasts a change to earlier code."""
        self._uses[name] += 1
        generation = str(self.info.get("generation", 0))
        return digest(self.info["id"], generation, name, str(self._uses[name]))

    def after(self, seconds: float) -> int:
        return self.now() + max(0, math.ceil(seconds * 1000))

    def over_limit(self) -> str:
        if self.length < MAX_EVENTS and self._bytes < MAX_BYTES:
            return ""
        return (
            f"the history has reached the limit of {MAX_EVENTS} events or {MAX_BYTES >> 20} MiB; "
            "a long workflow needs Continue"
        )

    def stop(self, why: str) -> None:
        """What goes wrong in a replay has gone right before, so it is the code that has changed."""
        if self.replaying:
            self.diverge(f"the history has {self.history[0]}, and the code fails: {why}")
        self.halt = self.halt or ("stuck", why)

    def diverge(self, why: str) -> None:
        self.halt = self.halt or ("diverged", f"at event {self.length}, {why}")

    def _doing(self) -> str:
        return next((f"waits for {op.began}" for op in self.ops.values()), "does nothing more")

    def close(self) -> None:
        self.closing = True
        for branch in self.alive[::-1]:
            branch.coroutine.kill()
