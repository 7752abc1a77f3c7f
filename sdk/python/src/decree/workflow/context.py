"""A workflow, and its function's way to the world."""

import inspect
import logging
import random
import secrets
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from .._loop import drive
from .._wire import check_name, loads
from ..errors import Invalid
from ..unit import AsyncUnit, Unit
from . import _calls
from ._branch import Branch, Fault
from ._events import MAX_STATUS_BYTES, Event
from ._run import Entry, Run, logger
from .step import Policy, _Action, _Step

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")
Duration = float | timedelta
"""A number is in seconds."""

_DEFAULT = Policy()

if TYPE_CHECKING:
    _Adapter = logging.LoggerAdapter[logging.Logger]
else:
    _Adapter = logging.LoggerAdapter


class _QuietInReplay(_Adapter):
    def __init__(self, run: Run) -> None:
        super().__init__(logger, {"run": run.info["name"]})
        self._run = run

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        return not (self._run.replaying or self._run.closing) and super().isEnabledFor(level)


def _seconds(duration: Duration) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


class Future(Generic[T]):
    """A branch of a workflow's function. Its result comes from the context's `get`."""

    _branch: Branch
    _value: T


class _Context:
    _asynchronous = False

    def __init__(self, branch: Branch) -> None:
        self._branch, self._run = branch, branch.run
        self.name: str = branch.run.info["name"]
        """What the run was started under."""
        self.logger: logging.LoggerAdapter[logging.Logger] = _QuietInReplay(branch.run)
        """It is silent in a replay."""

    @property
    def due(self) -> datetime:
        """The time for which a schedule has started the run, or else when it was started."""
        try:
            return datetime.fromisoformat(self._run.info["labels"]["due"]).astimezone(UTC)
        except (KeyError, ValueError):
            return datetime.fromtimestamp(int(self._run.info["started_ms"]) / 1000, UTC)

    def record(self, name: str, fn: Callable[[], T]) -> T:
        """Returns what `fn` gave when the run first came here. It is for reading a setting."""
        value: T = loads(_calls.record(self._branch, name, fn))
        return value

    def _clock(self) -> datetime:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=self._run.now())

    def now(self) -> datetime:
        """The cluster's time. Each call is recorded, as are those of `new_id` and `random`."""
        text = self.record("now", lambda: self._clock().isoformat().replace("+00:00", "Z"))
        return datetime.fromisoformat(text)

    def new_id(self) -> str:
        """A random UUID."""
        return self.record("id", lambda: str(uuid.uuid4()))

    def random(self) -> random.Random:
        """A new source of random numbers. Its seed is in the history, so it is not for secrets."""
        return random.Random(self.record("seed", lambda: secrets.token_hex(16)))

    def version(self, change: str, oldest: int, newest: int) -> int:
        """Gives `newest` to a run that first comes here now, and `oldest` to one that came before.

        Any other gets what it got then. Begin with `w.version("a name", 0, 1)`.
        """
        return _calls.version(self._branch, change, oldest, newest)

    def set_status(self, status: object) -> None:
        """Publishes a value of up to 4 KiB, which shows with the run."""
        text = _calls.loggable("status", status, MAX_STATUS_BYTES)
        self._branch.enter()
        self._branch.emit(Entry(Event("published", value=text)))

    def no_return(self) -> None:
        """From here on a cancel is refused, and a failure parks the run instead of undoing it."""
        _calls.no_return(self._branch)

    def _action(self, plain: Any, atomic: Any) -> _Action | None:
        if plain is not None and atomic is not None:
            raise Fault("a step has an undo or an atomic undo, not both")
        fn = atomic if plain is None else plain
        if fn is not None and not callable(fn):
            raise Fault(f"a step needs a function, not {fn!r:.40}")
        return None if fn is None else _Action(fn, plain is None, self._asynchronous)

    def _step(self, name: str, action: _Action | None, undo: _Action | None, policy: Policy) -> Any:
        if action is None:
            raise Fault("a step needs a function, not None")
        return loads(_calls.step(self._branch, _Step(name, action, undo, policy)))

    def _child(
        self, name: str, child: "Workflow[Any, Any]", input: Any, undo: _Action | None, policy: Policy
    ) -> Any:
        step, text = _Step(name, None, undo, policy), _calls.loggable("input", input)
        return loads(_calls.child(self._branch, step, child.type, text))

    def _wait(self, kind: str, name: str, duration: Duration | None) -> Any:
        until = 0 if duration is None else self._run.after(_seconds(duration))
        return loads(self._branch.wait(self._branch.begin(Entry(Event(kind, name, until_ms=until)))))

    def _sleep(self, name: str, until: Duration | datetime) -> None:
        duration = until - self._clock() if isinstance(until, datetime) else _seconds(until) + 0
        self._wait("timer", name, duration)

    def _go(self, body: Callable[[Branch], T]) -> Future[T]:
        future = Future[T]()
        future._branch = self._branch.go(lambda own: setattr(future, "_value", body(own)))
        return future

    def _all(self, futures: tuple[Future[T], ...]) -> list[T]:
        if (error := self._branch.all([each._branch for each in futures])) is not None:
            raise error
        return [each._value for each in futures]

    def _first(self, futures: tuple[Future[Any], ...]) -> int:
        branches = [each._branch for each in futures]
        if (winner := self._branch.first(branches)).error is not None:
            raise winner.error
        return branches.index(winner)


class Context(_Context):
    """What a workflow's function gets. It is not for its steps, nor for other threads."""

    def step(
        self,
        name: str,
        fn: Callable[[], T],
        *,
        undo: Callable[[], object] | None = None,
        atomic_undo: Callable[[Unit], object] | None = None,
        policy: Policy = _DEFAULT,
    ) -> T:
        """Calls `fn` until it returns, raises `Refused`, or has used up its tries.

        After a crash it may be called again, so give outside services `attempt().key`. The undo runs
        if the step may have: also if that failed or never began.
        """
        value: T = self._step(name, self._action(fn, None), self._action(undo, atomic_undo), policy)
        return value

    def atomic(
        self,
        name: str,
        fn: Callable[[Unit], T],
        *,
        undo: Callable[[Unit], object] | None = None,
        policy: Policy = _DEFAULT,
    ) -> T:
        """A step whose result commits with its unit's work, which so takes effect exactly once.

        A failed check or a violated constraint is a refusal. The undo runs only if it has committed.
        """
        value: T = self._step(name, self._action(None, fn), self._action(None, undo), policy)
        return value

    def child(
        self,
        name: str,
        workflow: "Workflow[In, Out]",
        input: In,
        *,
        undo: Callable[[], object] | None = None,
        atomic_undo: Callable[[Unit], object] | None = None,
        policy: Policy = _DEFAULT,
    ) -> Out:
        """Runs a workflow with a history of its own. The undo runs only if it has completed."""
        value: Out = self._child(name, workflow, input, self._action(undo, atomic_undo), policy)
        return value

    def sleep(self, name: str, until: Duration | datetime) -> None:
        """Waits for a time, or until a moment that has a time zone, across any restart."""
        self._sleep(name, until)

    def wait_for(self, signal: str, timeout: Duration | None = None) -> Any:
        """Returns the value of the oldest such signal that it has not had, or raises `TimedOut`."""
        return self._wait("await", signal, timeout)

    def go(self, fn: Callable[["Context"], T]) -> Future[T]:
        """Begins a branch with a context of its own. Only one branch's code runs at a time."""
        return self._go(lambda own: fn(Context(own)))

    def get(self, future: Future[T]) -> T:
        """Waits for a branch, and returns or raises what its function did."""
        return self._all((future,))[0]

    def all(self, *futures: Future[T]) -> list[T]:
        """Waits for branches. If one fails, it cancels the others, and raises that failure."""
        return self._all(futures)

    def first(self, *futures: Future[Any]) -> int:
        """Returns the index of the first branch to end. It cancels and undoes the others."""
        return self._first(futures)


class AsyncContext(_Context):
    """`Context` for an async function, which may await nothing else. Its steps may."""

    _asynchronous = True

    async def step(
        self,
        name: str,
        fn: Callable[[], Awaitable[T]],
        *,
        undo: Callable[[], Awaitable[object]] | None = None,
        atomic_undo: Callable[[AsyncUnit], Awaitable[object]] | None = None,
        policy: Policy = _DEFAULT,
    ) -> T:
        value: T = self._step(name, self._action(fn, None), self._action(undo, atomic_undo), policy)
        return value

    async def atomic(
        self,
        name: str,
        fn: Callable[[AsyncUnit], Awaitable[T]],
        *,
        undo: Callable[[AsyncUnit], Awaitable[object]] | None = None,
        policy: Policy = _DEFAULT,
    ) -> T:
        value: T = self._step(name, self._action(None, fn), self._action(None, undo), policy)
        return value

    async def child(
        self,
        name: str,
        workflow: "Workflow[In, Out]",
        input: In,
        *,
        undo: Callable[[], Awaitable[object]] | None = None,
        atomic_undo: Callable[[AsyncUnit], Awaitable[object]] | None = None,
        policy: Policy = _DEFAULT,
    ) -> Out:
        value: Out = self._child(name, workflow, input, self._action(undo, atomic_undo), policy)
        return value

    async def sleep(self, name: str, until: Duration | datetime) -> None:
        self._sleep(name, until)

    async def wait_for(self, signal: str, timeout: Duration | None = None) -> Any:
        return self._wait("await", signal, timeout)

    def go(self, fn: Callable[["AsyncContext"], Coroutine[Any, Any, T]]) -> Future[T]:
        return self._go(lambda own: drive(fn(AsyncContext(own))))

    async def get(self, future: Future[T]) -> T:
        return self._all((future,))[0]

    async def all(self, *futures: Future[T]) -> list[T]:
        return self._all(futures)

    async def first(self, *futures: Future[Any]) -> int:
        return self._first(futures)


class Workflow(Generic[In, Out]):
    """A type of workflow. A process that only starts its runs needs no function.

    `limit` is how many of its runs may be under way at a time, on all workers together.
    """

    def __init__(self, type: str, fn: Callable[..., Any] | None = None, *, limit: int = 0) -> None:
        if not 0 <= limit < 2**32:
            raise Invalid(f"the limit is {limit}; it must be 0, for none, or a count of runs")
        self.type, self.limit = check_name(type, "workflow's type", required=True), limit
        self._fn, self._asynchronous = fn, inspect.iscoroutinefunction(fn)

    def _body(self, root: Branch, input: str) -> str:
        assert self._fn is not None
        if self._asynchronous:
            return _calls.loggable("result", drive(self._fn(AsyncContext(root), loads(input))))
        return _calls.loggable("result", self._fn(Context(root), loads(input)))


class define:  # noqa: N801
    """Makes a `Workflow` of a function that takes a context and an input. Its values are JSON."""

    def __init__(self, type: str, *, limit: int = 0) -> None:
        self._type, self._limit = check_name(type, "workflow's type", required=True), limit

    @overload
    def __call__(self, fn: Callable[[AsyncContext, In], Coroutine[Any, Any, Out]]) -> Workflow[In, Out]: ...
    @overload
    def __call__(self, fn: Callable[[Context, In], Out]) -> Workflow[In, Out]: ...
    def __call__(self, fn: Callable[..., Any]) -> Workflow[Any, Any]:
        return Workflow(self._type, fn, limit=self._limit)


def _by_type(workflows: "tuple[Workflow[Any, Any], ...]") -> "dict[str, Workflow[Any, Any]]":
    found: dict[str, Workflow[Any, Any]] = {}
    for each in workflows:
        if each.type in found:
            raise Invalid(f"the workflow {each.type!r} is given twice")
        if each._fn is None:
            raise Invalid(f"the workflow {each.type!r} has no function")
        found[each.type] = each
    return found
