"""The cluster, as a run's execution sees it."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from .. import _atomic, _routes
from .._failure import permanent
from .._link import Link
from .._loop import drive, lift, spawn
from .._wire import Json
from .._work import Work
from ..errors import Error, Invalid, Refused
from ..ops import Op
from ..unit import AsyncUnit, Unit
from ._execution import LEASE
from ._try import Outcome, Try
from .step import _current, _Parking

_SMALL_RECORD = 64 << 10


async def cancellable(
    flight: Try, body: Callable[[], Coroutine[Any, Any, Outcome]]
) -> Outcome | BaseException:
    """Runs an async try. Its error is returned, so that no loop takes it for its own."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task is not None

    def cancel() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(task.cancel)

    _current.set(flight.attempt)
    flight.attempt._on_cancel(cancel)
    try:
        return await body()
    except BaseException as error:
        return error


def raised(outcome: Outcome | BaseException) -> Outcome:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


class Cluster:
    def __init__(self, link: Link, partition: int, loop: asyncio.AbstractEventLoop | None) -> None:
        self._link, self._partition, self._loop = link, partition, loop

    def call(self, flight: Try) -> Outcome:
        if not flight.action.asynchronous:
            _current.set(flight.attempt)
            return drive(self._try(self._link, flight))
        assert self._loop is not None
        work = cancellable(flight, lambda: self._try(replace(self._link, blocking=False), flight))
        return raised(asyncio.run_coroutine_threadsafe(work, self._loop).result())

    async def _try(self, link: Link, flight: Try) -> Outcome:
        fn = lift(flight.action.fn) if link.blocking else flight.action.fn
        if not flight.action.atomic:
            return Outcome("done", flight.result(await fn()))
        value = ""
        own: Exception | None = None

        async def transact(work: Work) -> None:
            nonlocal value, own
            flight.attempt._on_cancel(work.interrupt)
            try:
                value = flight.result(await fn(Unit(work) if link.blocking else AsyncUnit(work)))
            except Exception as error:
                own = error
                raise
            work.ops.append(Op("workflow", await link.wait(flight.record(value))))

        try:
            result = await _atomic.atomic(link, transact, "", "", link.deadline(flight.timeout))
        except Error as error:
            if isinstance(own, Refused):  # the client reports the statement behind it
                raise own from own.__cause__
            if permanent(error):
                raise Refused(str(error)) from error
            if own is None and isinstance(error, Invalid):
                raise _Parking(str(error)) from error
            raise
        return Outcome("done", value, result.unfinished)

    def _call(self, route: _routes.Route, request: Json, timeout: float | None = None) -> Json:
        return drive(self._link.call(route, request, self._link.deadline(timeout)))

    def commit(self, operations: list[Json], timeout: float | None = None) -> None:
        if len(operations) == 1 and len(json.dumps(operations)) <= _SMALL_RECORD:
            request = {"partition": self._partition, "records": operations}
            with contextlib.suppress(Invalid):  # the request below says what is wrong
                if not self._call(_routes.RECORD, request, timeout)["unlogged"]:
                    return
        ops = [Op("workflow", operation) for operation in operations]
        drive(self._link.execute(ops, self._link.deadline(timeout)))

    def history(self, name: str, page: int) -> Json:
        return self._call(_routes.HISTORY, {"name": name, "page": page})

    def news(self, lease: Json, wait: float) -> Future[Json | None]:
        async def ask() -> Json | None:
            request = {"partition": self._partition, "leases": [lease], "wait_ms": int(wait * 1000)}
            deadline = self._link.deadline(wait + 2 * LEASE)
            response = await self._link.transport.call(_routes.RENEW_RUNS, request, deadline)
            return next(iter(response["news"]), None)

        return spawn(ask())

    def finish(self, transaction: str) -> None:
        self._call(_routes.FINISH, {"transaction": transaction})
