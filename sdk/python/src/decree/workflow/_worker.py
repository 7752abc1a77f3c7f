"""Takes runs and renews their leases, on the background loop. Each run has a thread."""

import asyncio
import os
import secrets
import socket
import threading
import time
from dataclasses import replace
from typing import Any

from .. import _routes
from .._link import Link
from .._loop import background, backoff
from .._wire import Json, check_name
from ..errors import Denied, Error, Invalid
from ._execution import LEASE, Execution
from ._host import Cluster
from ._run import logger
from .context import Workflow, _by_type

_POLL_WAIT = 2.0  # short, since a node that shuts down waits for the calls that it has
_RENEW_PAUSE = LEASE / 5  # lets three renewals in a row fail
# How long steps go on without a renewal. If the cluster is down, nobody else has the runs.
_CUT_OFF_AFTER = 30.0
_MAX_POLLED, _MAX_RUNS = 64, 10_000


class Worker:
    def __init__(
        self,
        link: Link,
        workflows: tuple[Workflow[Any, Any], ...],
        loop: asyncio.AbstractEventLoop | None,
        max_runs: int,
        name: str,
        build: str,
    ) -> None:
        if not workflows:
            raise Invalid("there is no workflow to serve")
        if loop is None and any(each._asynchronous for each in workflows):
            raise Invalid("an async workflow needs the worker of an AsyncClient")
        if not 1 <= max_runs <= _MAX_RUNS:
            raise Invalid(f"max_runs is {max_runs}; it must be from 1 to {_MAX_RUNS}")
        self.link, self.workflows, self.loop = replace(link, blocking=True), _by_type(workflows), loop
        self.request = {
            "worker": check_name(name or f"{socket.gethostname()}:{os.getpid()}", "worker's name"),
            "build": check_name(build or secrets.token_hex(12), "build"),
            "types": list(self.workflows),
            "limits": {each.type: each.limit for each in workflows if each.limit},
        }
        self.free = max_runs
        """The slots for runs that it neither holds nor has asked for."""
        self.freed, self._stopping = asyncio.Event(), asyncio.Event()
        self.partitions: list[_Partition] = []
        self._error: Exception | None = None

    def stop(self) -> None:
        """Any thread may call it."""
        background().call_soon_threadsafe(self._stopping.set)

    def fail(self, error: Exception) -> None:
        self._error = self._error or error
        self._stopping.set()

    def cover(self, count: int) -> None:
        while len(self.partitions) < count and not self._stopping.is_set():
            self.partitions.append(_Partition(self, len(self.partitions)))

    def give_back(self, slots: int) -> None:
        self.free += slots
        self.freed.set()

    async def serve(self) -> None:
        self.cover(1)
        await self._stopping.wait()
        await asyncio.gather(*(partition.close() for partition in self.partitions))
        if self._error:
            raise self._error


class _Partition:
    """One shard's share. Each polls and renews by itself, so one that is down holds up no other."""

    def __init__(self, worker: Worker, number: int) -> None:
        self._worker, self._number = worker, number
        self._host = Cluster(worker.link, number, worker.loop)
        self._held: dict[str, Execution] = {}  # by fence
        self._failures = 0
        self._polling = asyncio.create_task(self._keep_polling())
        self._renewing = asyncio.create_task(self._keep_renewing())

    async def close(self) -> None:
        self._polling.cancel()
        for execution in self._held.values():
            execution.leave()
        while self._held:
            self._worker.freed.clear()
            await self._worker.freed.wait()
        self._renewing.cancel()

    async def _call(self, route: _routes.Route, request: Json, timeout: float) -> Json:
        request, deadline = request | {"partition": self._number}, time.monotonic() + timeout
        return await self._worker.link.transport.call(route, request, deadline)

    async def _keep_polling(self) -> None:
        failures, known = 0, False
        while True:
            try:
                await self._poll(known)
                failures, known = 0, True
            except Exception as error:
                if isinstance(error, Denied | Invalid) or not isinstance(error, Error):
                    self._worker.fail(error)
                    return
                if (failures := failures + 1) == 2:
                    logger.warning("the worker cannot take runs, and keeps trying: %s", error)
                await asyncio.sleep(backoff(0.05, 1, failures, 0.2))

    async def _poll(self, wait: bool) -> None:
        """A poll that waits keeps its slots from the other partitions, so it has only a share.

        The first does not wait: it finds out how many partitions there are.
        """
        worker = self._worker
        share = worker.free // (2 * len(worker.partitions))
        if await self._take(share, _POLL_WAIT if wait else 0):
            while not worker.free:
                worker.freed.clear()
                await worker.freed.wait()
            await self._take(worker.free, 0)

    async def _take(self, slots: int, wait: float) -> bool:
        """Reports whether a run waits that it had no slot for."""
        worker, slots = self._worker, min(slots, _MAX_POLLED)
        worker.free -= slots
        try:
            request = worker.request | {"limit": slots, "wait_ms": int(wait * 1000)}
            response = await self._call(_routes.POLL, request, 3 * _POLL_WAIT)
            slots -= len(response["tasks"])
        finally:
            worker.give_back(slots)
        worker.cover(response["partitions"])
        told, heard = int(response["now_ms"]), time.monotonic()

        def now() -> int:
            return told + int((time.monotonic() - heard) * 1000)

        for task in response["tasks"]:
            body = worker.workflows[task["workflow"]["type"]]._body
            self._begin(task["fence"], Execution(self._host, body, task, now, linger=True))
        return bool(response["available"])

    def _begin(self, fence: str, execution: Execution) -> None:
        def drop() -> None:
            self._held.pop(fence, None)
            self._worker.give_back(1)

        def drive() -> None:
            try:
                execution.drive()
            finally:
                background().call_soon_threadsafe(drop)

        threading.Thread(target=drive, name="run", daemon=True).start()
        self._held[fence] = execution

    async def _keep_renewing(self) -> None:
        async with asyncio.TaskGroup() as renewals:
            while True:
                await asyncio.sleep(_RENEW_PAUSE)
                renewals.create_task(self._renew())  # one that hangs must not delay the next

    async def _renew(self) -> None:
        if not (held := dict(self._held)):
            self._failures = 0
            return
        leases = [execution.lease() for execution in held.values()]
        try:
            request = {"worker": self._worker.request["worker"], "leases": leases}
            response = await self._call(_routes.RENEW_RUNS, request, LEASE)
        except Error:  # the polls report it
            self._failures += 1
            if self._failures > _CUT_OFF_AFTER / _RENEW_PAUSE:
                for execution in held.values():
                    execution.hear({"lost": True})
            return
        self._failures = 0
        for news in response["news"]:
            if news["fence"] in held:
                held[news["fence"]].hear(news)
