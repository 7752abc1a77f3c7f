"""Starts, steers and serves runs, as `client.workflows`."""

import asyncio
import math
import threading
from collections.abc import AsyncGenerator, Iterator, Mapping
from typing import Any, Generic, TypeVar

from .. import _routes
from .._link import Link
from .._loop import Facade, blocking, drive, iterate, spawn
from .._waits import completed
from .._wire import Json, check_name, fill
from ..errors import Invalid, NameReused
from ..ops import Op
from ..results import RunState
from ._events import encode
from ._worker import Worker
from .context import Workflow

In = TypeVar("In")
Out = TypeVar("Out")
Labels = Mapping[str, str] | None

_MAX_RUNS = 100  # each takes a few threads


def _pairs(labels: Labels) -> list[str]:
    if any("=" in key for key in labels or ()):
        raise Invalid("a label's key must not have a =")
    return [f"{key}={value}" for key, value in (labels or {}).items()]


def _run_name(name: str) -> str:
    return check_name(name, "run's name", required=True)


async def _change(
    link: Link, route: _routes.Route, request: Json, document: str = "", timeout: float | None = None
) -> Json:
    """Gives the request an id, so that the client's own resends take effect once."""
    deadline = link.deadline(timeout)
    id = await link.request_id(deadline)
    return await link.call(route, request | id.fields(), deadline, document)


def start_op(
    workflow: Workflow[In, Any], name: str, input: In, *, key: str = "", labels: Labels = None
) -> Op:
    """Returns an operation that starts a run if and only if its transaction commits."""
    start = {"type": workflow.type, "input": encode("input", input), "key": key}
    return Op("workflow", {"name": _run_name(name), "start": start | {"labels": dict(labels or {})}})


class AsyncRun(Generic[Out]):
    """A run, as those outside of it see it."""

    def __init__(self, link: Link, type: str, name: str) -> None:
        self._link, self._type, self.name = link, type, _run_name(name)

    async def _show(self, timeout: float | None) -> Json:
        return await self._link.call(_routes.SHOW_RUN, {"name": self.name}, self._link.deadline(timeout))

    async def show(self, *, timeout: float | None = None) -> RunState:
        return fill(RunState, await self._show(timeout))

    async def result(self, *, timeout: float | None = None) -> Out:
        """Waits for its end, for ever by default.

        It raises `Aborted` if the run was compensated, and `Unknown` if it goes on past the time-out.
        """
        patience = math.inf if timeout is None else self._link.patience(timeout)
        run = await self._show(timeout)
        if run["type"] != self._type:
            raise NameReused(f"the run {self.name!r} is of the type {run['type']!r}")
        value: Out = (await completed(self._link, _routes.SHOW_RUN, "run", run, patience))["result"]
        return value

    async def _steer(self, action: str, document: str, timeout: float | None, **query: str) -> None:
        route = _routes.steer("workflow", action)
        await _change(self._link, route, query | {"name": self.name}, document, timeout)

    async def signal(self, signal: str, value: object = None, *, timeout: float | None = None) -> None:
        """Sends a value, which is kept until the run awaits it."""
        await self._steer("signal", encode("signal's value", value), timeout, signal_name=signal)

    async def cancel(self, reason: str = "", *, timeout: float | None = None) -> None:
        """Once it returns, the run cannot complete. It raises `WrongState` if it is too late."""
        await self._steer("cancel", "", timeout, reason=reason)

    async def retry(self, *, timeout: float | None = None) -> None:
        """Has a stuck or diverged run go on, and ends any back-off."""
        await self._steer("retry", "", timeout)

    async def history(self) -> dict[str, Any]:
        """Returns all its events, in the form that `testing.replay` takes."""
        whole: Json = {}
        while not whole or whole["next_page"]:
            query = {"name": self.name, "page": whole.get("next_page", 0)}
            page = await self._link.call(_routes.HISTORY, query, self._link.deadline())
            was, now = (whole or page)["workflow"], page["workflow"]
            same = (was["id"], was["generation"]) == (now["id"], now["generation"])
            whole = page | {"events": whole.get("events", []) + page["events"]} if same else {}
        return whole


class Run(Facade[AsyncRun[Out]]):
    """A run, as those outside of it see it."""

    show = blocking(AsyncRun[Any].show)
    signal = blocking(AsyncRun[Any].signal)
    cancel = blocking(AsyncRun[Any].cancel)
    retry = blocking(AsyncRun[Any].retry)
    history = blocking(AsyncRun[Any].history)

    @property
    def name(self) -> str:
        return self._inner.name

    def result(self, *, timeout: float | None = None) -> Out:
        """Waits for its end, for ever by default.

        It raises `Aborted` if the run was compensated, and `Unknown` if it goes on past the time-out.
        """
        return drive(self._inner.result(timeout=timeout))


class AsyncWorkflows:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def start(
        self,
        workflow: Workflow[In, Out],
        name: str,
        input: In,
        *,
        key: str = "",
        labels: Labels = None,
        timeout: float | None = None,
    ) -> AsyncRun[Out]:
        """See `Workflows.start`."""
        query = {"name": _run_name(name), "type": workflow.type, "key": key, "label": _pairs(labels)}
        await _change(self._link, _routes.START_RUN, query, encode("input", input), timeout)
        return self.find(workflow, name)

    def find(self, workflow: Workflow[Any, Out], name: str) -> AsyncRun[Out]:
        """Returns the run with a name. It does not ask whether there is one."""
        return AsyncRun(self._link, workflow.type, name)

    async def list(
        self, *, type: str = "", state: str = "", key: str = "", labels: Labels = None
    ) -> AsyncGenerator[RunState, None]:
        """Yields runs, oldest first."""
        query = {"type": type, "state": state, "key": key, "label": _pairs(labels)}
        while True:
            page = await self._link.call(_routes.LIST_RUNS, query, self._link.deadline())
            for run in page["workflows"]:
                yield fill(RunState, run)
            query["after"] = page["next"]
            if not page["next"]:
                return

    async def schedule(
        self,
        workflow: Workflow[Any, Any],
        name: str,
        cron: str,
        input: object = None,
        *,
        time_zone: str = "",
        key: str = "",
        labels: Labels = None,
    ) -> None:
        """Has the cluster start a run at each time. It replaces the schedule of that name."""
        times = {"name": name, "cron": cron, "time_zone": time_zone}
        runs = {"type": workflow.type, "input": encode("input", input), "key": key}
        request = {"schedule": {**times, **runs, "label": _pairs(labels)}}
        await _change(self._link, _routes.SET_SCHEDULE, request)

    async def remove_schedule(self, name: str) -> None:
        """Leaves its runs as they are."""
        await _change(self._link, _routes.REMOVE_SCHEDULE, {"name": name})

    async def serve(
        self,
        *workflows: Workflow[Any, Any],
        max_runs: int = _MAX_RUNS,
        name: str = "",
        build: str = "",
    ) -> None:
        """Is `Workflows.serve` until it is cancelled. Async steps run on the caller's loop."""
        worker = Worker(self._link, workflows, asyncio.get_running_loop(), max_runs, name, build)
        serving = asyncio.wrap_future(spawn(worker.serve()))
        try:
            await asyncio.shield(serving)
        finally:
            worker.stop()
            await asyncio.shield(serving)


class Workflows(Facade[AsyncWorkflows]):
    schedule = blocking(AsyncWorkflows.schedule)
    remove_schedule = blocking(AsyncWorkflows.remove_schedule)

    def start(
        self,
        workflow: Workflow[In, Out],
        name: str,
        input: In,
        *,
        key: str = "",
        labels: Labels = None,
        timeout: float | None = None,
    ) -> Run[Out]:
        """Starts a run, unless the name has one. Runs with the same `key` go one at a time.

        With another type, input or key it raises `NameReused`. After `Unknown`, call it again.
        """
        run = self._inner.start(workflow, name, input, key=key, labels=labels, timeout=timeout)
        return Run(drive(run))

    def find(self, workflow: Workflow[Any, Out], name: str) -> Run[Out]:
        """Returns the run with a name. It does not ask whether there is one."""
        return Run(self._inner.find(workflow, name))

    def list(
        self, *, type: str = "", state: str = "", key: str = "", labels: Labels = None
    ) -> Iterator[RunState]:
        """Yields runs, oldest first."""
        return iterate(self._inner.list(type=type, state=state, key=key, labels=labels))

    def serve(
        self,
        *workflows: Workflow[Any, Any],
        stop: threading.Event | None = None,
        max_runs: int = _MAX_RUNS,
        name: str = "",
        build: str = "",
    ) -> None:
        """Runs workflows until `stop` is set or it is interrupted, and then hands their runs on.

        It outlasts an outage of the cluster. A run that has diverged is offered once to each
        `build`, which by default differs with each call.
        """
        worker = Worker(self._inner._link, workflows, None, max_runs, name, build)
        serving, stop = spawn(worker.serve()), stop or threading.Event()
        try:
            while not serving.done() and not stop.wait(0.2):
                pass
        finally:
            worker.stop()
            serving.result()
