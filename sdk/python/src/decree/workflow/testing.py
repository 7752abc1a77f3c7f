"""Runs workflows in a unit test: with no cluster, with time skipped, and with steps replaced.

A run is replayed after every wait, so most code that does not replay fails its test.
"""

import asyncio
import inspect
import json
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._wire import Json, fill, loads
from ..errors import Aborted, Invalid
from ..results import Result, RunState
from . import _calls
from ._events import Event, encode
from ._execution import Execution
from ._host import cancellable, raised
from ._memory import Memory, Stored
from ._run import Run as Replay
from ._try import Hang, Outcome, Try
from .context import Duration, Workflow, _by_type, _seconds
from .step import _current, _Parking

In = TypeVar("In")
Out = TypeVar("Out")

_MAX_TRIES, _MAX_TURNS = 200, 20_000  # these end a test that would go on for ever
_EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class Env:
    """Stands for a cluster and one worker. Its methods return once every run waits.

    Its time starts at midnight UTC on 1 January 2030. Each async step gets a loop of its own.
    """

    def __init__(self, *workflows: Workflow[Any, Any]) -> None:
        self.calls: list[str] = []
        """The tries that have ended, in order: a step by its name, and an undo as "undo NAME"."""
        self._memory = Memory(int(_EPOCH.timestamp() * 1000))
        self._lock = threading.RLock()  # steps have threads of their own
        self._replacements: dict[str, Callable[[], object]] = {}
        self._workflows = _by_type(workflows)
        self._crash_after = self._turns = 0
        self._failure = ""

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._memory.now / 1000, UTC)

    def deploy(self, *workflows: Workflow[Any, Any]) -> None:
        """Replaces the worker, as a new version of the program would."""
        self._workflows = _by_type(workflows)
        for run in self._memory.runs.values():
            if run.info["state"] == "diverged":
                run.wake()
        self._work()

    def replace(self, step: str, fn: Callable[[], object]) -> None:
        """Has `fn` called for every step of a name. An atomic step must be replaced."""
        self._replacements[step] = fn

    def replace_undo(self, step: str, fn: Callable[[], object]) -> None:
        self.replace("undo " + step, fn)

    def hang(self, step: str) -> None:
        """Has a step never answer, so that a timer can win a race with it."""

        def never() -> None:
            raise Hang

        self.replace(step, never)

    def start(self, workflow: Workflow[In, Out], name: str, input: In) -> "Run[Out]":
        """Starts a run, and returns once that waits. No time passes."""
        if workflow.type not in self._workflows:
            raise Invalid(f"the Env was not given the workflow {workflow.type!r}")
        start = {"type": workflow.type, "input": encode("input", input)}
        self._memory.apply({"name": name, "start": start})
        self._work()
        return Run(self, self._memory.runs[name])

    def advance(self, duration: Duration) -> None:
        """Lets time pass, and fires each timer on the way."""
        until = self._memory.now + max(0, round(_seconds(duration) * 1000))
        while self._skip(until):
            pass
        self._memory.now = until

    def _skip(self, by: float) -> bool:
        """Fires the next timer, unless there is none by a time."""
        sleeping = [run for run in self._memory.runs.values() if 0 < run.info["wake_ms"] <= by]
        if not sleeping:
            return False
        first = min(sleeping, key=lambda run: int(run.info["wake_ms"]))
        self._memory.now = max(self._memory.now, first.info["wake_ms"])
        first.wake()
        self._work()
        return True

    def _work(self) -> None:
        while task := self._memory.claim(set(self._workflows)):
            info = task["workflow"]
            host = _Host(self, self._memory.runs[info["name"]])
            body = self._workflows[info["type"]]._body
            Execution(host, body, task, lambda: self._memory.now, linger=False).drive()
            self._turns += 1
            if self._turns >= _MAX_TURNS:
                self._failure = f"the runs have woken {_MAX_TURNS} times, and go on; use advance"
            if self._failure:
                raise AssertionError(self._failure)


class _Host:
    def __init__(self, env: Env, run: Stored) -> None:
        self._env, self._run, self._fence = env, run, run.fence
        self._atomic = threading.Lock()

    def _fail(self, why: str) -> _Parking:
        self._env._failure = self._env._failure or why
        return _Parking(why)

    def call(self, flight: Try) -> Outcome:
        name = "undo " + flight.name if flight.attempt.undone_key else flight.name
        if not flight.action.atomic:
            return self._call(flight, name)
        if name not in self._env._replacements:
            raise self._fail(f"{name!r} is atomic, and a test has no database; replace it")
        # Nothing would roll a replacement back, so no crash may come between it and its record.
        with self._atomic:
            return self._call(flight, name)

    def _call(self, flight: Try, name: str) -> Outcome:
        if self._run.fence != self._fence:  # the worker has crashed
            raise Hang
        try:
            outcome = self._outcome(flight, self._env._replacements.get(name, flight.action.fn))
            if flight.action.atomic:
                self.commit([flight.record(outcome.value).result()])
        except Hang:
            raise
        except Exception as error:
            self._count(flight, name)
            if flight.attempt.number == _MAX_TRIES:
                raise self._fail(f"{name!r} has failed {_MAX_TRIES} times: {error}") from error
            raise
        self._count(flight, name)
        return outcome

    @staticmethod
    def _outcome(flight: Try, fn: Callable[[], object]) -> Outcome:
        _current.set(flight.attempt)
        if not inspect.isawaitable(value := fn()):
            return Outcome("done", flight.result(value))

        async def finish() -> Outcome:
            return Outcome("done", flight.result(await value))

        return raised(asyncio.run(cancellable(flight, finish)))

    def _count(self, flight: Try, name: str) -> None:
        env = self._env
        with threading.Lock() if flight.action.atomic else self._atomic, env._lock:
            env.calls.append(name)
            if len(env.calls) == env._crash_after:
                self._run.fence = 0
                self._run.wake()

    def commit(self, operations: list[Json], timeout: float | None = None) -> None:
        with self._env._lock:
            for operation in operations:
                self._env._memory.apply(operation)

    def history(self, name: str, page: int) -> Json:
        return self._run.history()

    def news(self, lease: Json, wait: float) -> Future[Json | None]:
        """Waits for ever if there is none: while the worker holds a run, the test sends it none."""
        future = Future[Json | None]()
        with self._env._lock:
            if (news := self._env._memory.news(lease)) or not wait:
                future.set_result(news)
        return future

    def finish(self, transaction: str) -> None:
        pass


class Run(Generic[Out]):
    """A run in an `Env`."""

    def __init__(self, env: Env, stored: Stored) -> None:
        self._env, self._stored = env, stored

    def _send(self, message: Event) -> None:
        self._env._memory.send(self._stored, message)
        self._env._work()

    def signal(self, signal: str, value: object = None) -> None:
        self._send(Event("signal", signal, value=encode("signal's value", value)))

    def retry(self) -> None:
        """Is `decree workflow retry`."""
        self._send(Event("retry"))

    def resolve(self, result: object = None) -> None:
        """Is `decree workflow resolve`, for the step or undo at which the run is stuck."""
        step, op = self._stored.info["step"], len(self._stored.events)
        self._send(Event("resolved", step, op, encode("step's result", result)))

    def cancel(self, reason: str = "") -> None:
        self._env._memory.apply({"name": self._stored.info["name"], "cancel": {"reason": reason}})
        self._env._work()

    def show(self) -> RunState:
        """Tells how the run stands. No time passes."""
        info = self._stored.info
        return fill(RunState, info | {key: loads(info[key]) for key in ("result", "status")})

    def history(self) -> dict[str, Any]:
        return self._stored.history()

    def settle(self) -> RunState:
        """Skips time until the run has ended, or no timer is left."""
        while not self._stored.ended and self._env._skip(math.inf):
            pass
        return self.show()

    def result(self) -> Out:
        """Skips time until its end. It raises `Aborted` if it was compensated."""
        run = self.settle()
        if not run.ended:
            raise AssertionError("the run does not end: " + self._explain(self._stored))
        if run.state == "compensated":
            reason = "the run was compensated: " + run.reason
            raise Aborted(Result("aborted", run.name, "refused", reason))
        value: Out = run.result
        return value

    def _explain(self, run: Stored) -> str:
        info = run.info
        text = f"{info['name']!r} is {info['state']} at {info['step']!r}"
        if info["error"]:
            return f"{text}: {info['error']}"
        if info["queued"]:
            return f"the Env was not given the workflow {info['type']!r}"
        if info["awaited_signal"]:
            return f"{text}, and waits for the signal {info['awaited_signal']!r}"
        for other in self._env._memory.runs.values():  # the cause may lie with a child
            if (other.info["parent"] or {}).get("name") == info["name"] and not other.ended:
                return f"{text}; {self._explain(other)}"
        return text


def with_crashes(*workflows: Workflow[Any, Any]) -> Iterator[Env]:
    """Yields an `Env`, and then one for each call made in it, whose worker crashes after that call.

    A plain step is then called again, since its result was not logged. An atomic one has committed.
    """
    yield (first := Env(*workflows))
    for count in range(1, len(first.calls) + 1):
        env = Env(*workflows)
        env._crash_after = count
        yield env


def replay(history: str | os.PathLike[str] | Mapping[str, Any], *workflows: Workflow[Any, Any]) -> None:
    """Raises `AssertionError` unless the code matches a history. It runs no step.

    It takes a run's `history()`, or a file from `decree workflow history NAME --json`.
    """
    try:
        whole = history if isinstance(history, Mapping) else json.loads(Path(history).read_bytes())
        info, events = whole["workflow"], [Event.read(event) for event in whole["events"]]
        name, type = info["name"], info["type"]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Invalid(f"it is not what decree workflow history --json prints: {error!r}") from None
    if (workflow := _by_type(workflows).get(type)) is None:
        raise Invalid(f"no workflow of the type {type!r} is given")
    if len(events) > 1 and events[-1].kind in ("completed", "compensated") and events[-1].name:
        events.pop()  # an operator's
    if not events or events[0].kind != "started" or whole.get("next_page"):
        raise Invalid(f"the history of {name!r} is not whole")
    run = Replay(info, lambda: events[-1].at_ms)
    try:
        _calls.replay(run, workflow._body, events)
    finally:
        run.close()
    if run.halt and run.halt[0] == "diverged":
        raise AssertionError(f"the run {name!r} diverges: {run.halt[1]}")
