"""The calls that every kind of request is made of, in one of the two forms."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from . import _routes
from ._loop import spawn
from ._routes import Route
from ._transport import MAX_TIMEOUT, Transport
from ._wire import Json, b64, check_name, committed, result_of
from .errors import Error, Invalid, NameReused, WrongState
from .ops import Op, _encode
from .results import Result

T = TypeVar("T")

RENEW_INTERVAL = 0.5
_ID_MARGIN = 10.0  # covers the error of an estimate of cluster time


@dataclass(frozen=True)
class RequestId:
    """Makes a request safe to send again, until it expires in cluster time."""

    expires_ns: int
    nonce: bytes

    @classmethod
    def outliving(cls, deadline: float, now: int) -> "RequestId":
        return cls(now + int((deadline - time.monotonic() + _ID_MARGIN) * 1e9), os.urandom(12))

    def fields(self) -> Json:
        return {"expires_ns": str(self.expires_ns), "nonce": b64(self.nonce)}


def check_timeout(timeout: float) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise Invalid(f"the time-out is {timeout!r:.40}; it must be a number of seconds above 0")
    return timeout


class _Life:
    """The transport is closed once no link holds this any more."""


@dataclass(frozen=True)
class Link:
    transport: Transport
    timeout: float
    blocking: bool
    resources: dict[str, Json] = field(default_factory=dict)
    identities: dict[str, str] = field(default_factory=dict)
    """Of each running PostgreSQL server and database."""
    life: _Life = field(default_factory=_Life)

    def deadline(self, timeout: float | None = None, *, most: float = MAX_TIMEOUT) -> float:
        wanted = self.timeout if timeout is None else check_timeout(timeout)
        return time.monotonic() + min(wanted, most)

    def patience(self, timeout: float | None) -> float:
        """The deadline of a wait, which may be longer than any one call."""
        return self.deadline(timeout, most=math.inf)

    async def wait(self, future: Future[T]) -> T:
        try:
            return future.result() if self.blocking else await asyncio.wrap_future(future)
        finally:
            future.cancel()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        return await self.wait(spawn(work))

    async def pause(self, delay: float, deadline: float) -> bool:
        """Reports whether time is left afterwards."""
        delay = max(0, min(delay, deadline - time.monotonic()))
        if self.blocking:
            time.sleep(delay)
        else:
            await asyncio.sleep(delay)
        return time.monotonic() < deadline

    def limit(self, deadline: float) -> contextlib.AbstractAsyncContextManager[object]:
        """Cancels a user's coroutine at a deadline. Nothing can do that to a blocking function."""
        if self.blocking:
            return contextlib.nullcontext()
        return asyncio.timeout(deadline - time.monotonic())

    async def call(self, route: Route, fields: Json, deadline: float, document: str = "") -> Json:
        return await self.run(self.transport.call(route, fields, deadline, document))

    async def now(self, deadline: float) -> int:
        return self.transport.estimate() or await self.run(self.transport.read_clock(deadline))

    async def request_id(self, deadline: float) -> RequestId:
        return RequestId.outliving(deadline, await self.now(deadline))

    async def execute(self, ops: list[Op], deadline: float, **fields: Any) -> Result:
        name, route = check_name(fields.get("name", "")), _routes.READ
        fields = {key: value for key, value in fields.items() if value != ""}
        fields["operations"] = _encode(ops)
        if name or any(op.writes for op in ops):
            route, now = _routes.EXECUTE, await self.now(deadline)
            fields.setdefault("age_ns", str(now))
            fields["request_id"] = RequestId.outliving(deadline, now).fields()
        return committed(result_of(await self.call(route, fields, deadline), name))

    async def read_at(self, at: str, ops: list[Op], deadline: float) -> Result:
        """Never passes the present off as a snapshot."""
        if not at:
            raise Invalid("the timestamp is empty")
        result = await self.execute(ops, deadline, at=at)
        if result.at != at:
            raise WrongState("the node has not read the snapshot; its release may have none")
        return result

    async def decided(self, name: str, fingerprint: str, deadline: float) -> Result | None:
        """Returns a name's outcome as a later request hears it, or None while it is free."""
        if not name:
            return None
        query = {"name": check_name(name), "fingerprint": fingerprint}
        result = result_of(await self.call(_routes.OUTCOME, query, deadline), name)
        return None if result.outcome == "unknown" else replace(result, replayed=True)

    async def decided_meanwhile(self, name: str, fingerprint: str, deadline: float) -> Result | None:
        """For work that has failed, perhaps over its own earlier commit."""
        try:
            return await self.decided(name, fingerprint, deadline)
        except NameReused:
            raise
        except Error:
            return None

    def keep_lease(self, subject: Json, first: float) -> Future[None]:
        """Tells the cluster that this process lives, until the future is cancelled."""

        async def renew() -> None:
            end = time.monotonic() + MAX_TIMEOUT
            await asyncio.sleep(first)
            with contextlib.suppress(Error):  # the commit finds out
                while not (await self.transport.call(_routes.RENEW, subject, end)).get("ended"):
                    await asyncio.sleep(RENEW_INTERVAL)

        return spawn(renew())
