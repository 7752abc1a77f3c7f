"""Delivers a call to some node of one cluster. Its coroutines run on the background loop."""

import asyncio
import ipaddress
import json
import math
import re
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Literal
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
import yarl

from . import _routes, errors
from ._routes import Route
from ._wire import Json, dumps, utf8
from .results import Result

MAX_TIMEOUT = 300.0
ROUND_PAUSE = 0.05
_ANSWER_MARGIN = 0.2
_CONNECT_TIMEOUT = 2.0
_CLOCK_LIFE = 5.0  # keeps an estimate's drift well within the margin of a request id
_PROBE_INTERVAL = 0.75  # a call may take this long before its node is asked whether it is well
_PROBE_LIFE = 0.1
_MAX_QUERY_BYTES = 15 << 10  # a node reads 16 KiB with the headers, and then gives no answer of its own

# A node's refusals by gRPC code, each with its error if no other node would take it back.
# DEADLINE_EXCEEDED is none, since the request may have taken effect.
_REFUSALS: dict[int, type[errors.Error] | None] = {
    3: errors.Invalid,
    5: errors.NotFound,
    6: errors.NameReused,
    7: errors.Denied,
    8: errors.Unavailable,
    9: errors.WrongState,
    10: errors.Unavailable,
    11: errors.SnapshotTooOld,
    14: None,
    16: errors.Denied,
}
# What the node objects to may be the work of an earlier send, and no other would tell.
_SETTLED = (5, 9, 10)

Health = Literal["silent", "cut off", "well"]


@dataclass
class _Endpoint:
    address: str
    answers: int = 0
    health: Health = "well"
    probed: float = -math.inf
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class _Send:
    """What became of one try."""

    arrived: bool = False
    answer: Json | None = None
    refusal: int | None = None
    why: str = ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _host_of(address: str) -> str:
    try:
        parts = urlsplit("//" + address)
        if parts.hostname and parts.port and parts.netloc == address and "@" not in address:
            return parts.hostname
    except ValueError:
        pass
    raise errors.Invalid(f"the endpoint {address!r} is not HOST:PORT")


def _query(fields: Json) -> str:
    pairs = {k: "true" if v is True else v for k, v in fields.items() if v}
    try:
        query = urlencode(pairs, doseq=True, quote_via=quote)
    except UnicodeEncodeError:
        raise errors.Invalid("names and values must be UTF-8 text") from None
    if len(query) > _MAX_QUERY_BYTES:
        raise errors.Invalid(
            f"the input, labels or reason take {len(query)} bytes in the URL; the limit is {_MAX_QUERY_BYTES}"
        )
    return query


async def _connected(_: aiohttp.ClientSession, trace: SimpleNamespace, __: object) -> None:
    if isinstance(trace.trace_request_ctx, _Send):
        trace.trace_request_ctx.arrived = True


class Transport:
    def __init__(self, endpoints: Sequence[str], tls: ssl.SSLContext | None, token: str) -> None:
        if not endpoints:
            raise errors.Invalid("there are no endpoints")
        if not re.fullmatch(r"[!-~]*", token):
            raise errors.Invalid("the token has a space or a character that no token has")
        for address in endpoints:
            host = _host_of(address)
            if token and not tls and not _is_loopback(host):
                raise errors.Invalid(f"the token would travel to {address} in the clear; use TLS")
        self._endpoints = [_Endpoint(address) for address in endpoints]
        self._tls, self._scheme = tls, "https" if tls else "http"
        self._headers = {"Authorization": "Bearer " + token} if token else {}
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}
        self._current = 0
        self._reached = self._closed = False
        self._reading: tuple[int, float, float] | None = None
        self.cluster = ""

    @property
    def connected(self) -> bool:
        return bool(self._sessions)

    async def close(self) -> None:
        self._closed = True
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()

    def _session(self) -> aiohttp.ClientSession:
        # After a fork the loop is another, and the parent's connections are left alone.
        if (loop := asyncio.get_running_loop()) not in self._sessions:
            trace = aiohttp.TraceConfig()
            trace.on_connection_create_end.append(_connected)
            trace.on_connection_reuseconn.append(_connected)
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls or True),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
                cookie_jar=aiohttp.DummyCookieJar(),
                trace_configs=[trace],
            )
        return self._sessions[loop]

    def estimate(self) -> int | None:
        """Cluster time in nanoseconds, if a node has told it lately. Any thread may ask."""
        if self._reading is None:
            return None
        told, monotonic, wall = self._reading
        age = time.monotonic() - monotonic
        # The wall clock also counts the time that this machine was asleep.
        return told + int(age * 1e9) if max(age, time.time() - wall) < _CLOCK_LIFE else None

    async def read_clock(self, deadline: float) -> int:
        now = int((await self._deliver(_routes.CLOCK, {}, deadline, ""))["now_ns"])
        self._reading = (now, time.monotonic(), time.time())
        return now

    async def call(self, route: Route, fields: Json, deadline: float, document: str = "") -> Json:
        """Raises `Unknown` if the call changes anything, may have arrived, and got no answer."""
        if not self.cluster:  # or the call might go to two clusters in turn
            await self.read_clock(deadline)
        return await self._deliver(route, fields, deadline, document)

    async def _deliver(self, route: Route, fields: Json, deadline: float, document: str) -> Json:
        failures: dict[str, str] = {}
        maybe_sent, tries, count = False, 0, len(self._endpoints)
        while time.monotonic() < deadline and not self._closed:
            current = self._current
            endpoint = self._endpoints[current]
            send = await self._try(endpoint, route, fields, deadline, document)
            self._reached |= send.arrived
            if send.answer is not None or send.refusal is not None:
                endpoint.answers += 1
            if send.answer is not None:
                return send.answer
            final = None if send.refusal is None else _REFUSALS[send.refusal]
            if final and (not maybe_sent or final is errors.NameReused):
                raise final(send.why)
            maybe_sent |= route.changes and send.arrived and send.refusal is None
            if endpoint.address not in failures or time.monotonic() < deadline:
                failures[endpoint.address] = send.why
            if self._current == current:
                self._current = (current + 1) % count
            tries += 1
            # Endpoints that have never worked are more likely mistyped than about to return.
            if send.refusal in _SETTLED or (tries % count == 0 and not self._reached):
                break
            if tries % count == 0:
                # A try that the deadline cuts off would turn clear refusals into an unknown outcome.
                left = deadline - time.monotonic()
                await asyncio.sleep(ROUND_PAUSE if left > ROUND_PAUSE + _ANSWER_MARGIN else left)
        why = "; ".join(f"{address}: {failure}" for address, failure in failures.items())
        if maybe_sent:
            name = fields.get("name", "")
            raise errors.Unknown(Result("unknown", name, "unavailable", "no answer: " + why))
        raise errors.Unavailable("the client is closed" if self._closed else why or "timed out")

    async def _try(
        self, endpoint: _Endpoint, route: Route, fields: Json, deadline: float, document: str
    ) -> _Send:
        if route.timed:  # the node gives up a little early, so that its reason arrives
            left = min(deadline - time.monotonic(), MAX_TIMEOUT)
            margin = min(left / 10, _ANSWER_MARGIN)
            fields = fields | {"timeout_ms": max(1, int((left - margin) * 1000))}
        url = f"{self._scheme}://{endpoint.address}/v1/{route.path}"
        if route.form == "body":
            document = dumps("request", fields)
        else:
            url += "?" + _query(fields)
        body = None if route.form == "query" else utf8("document", document)
        headers = self._headers | {"Content-Type": "application/json"}
        if self.cluster:
            headers["Decree-Cluster"] = self.cluster
        send, watcher = _Send(), None
        try:
            async with asyncio.timeout_at(deadline) as limit:
                if len(self._endpoints) > 1:
                    watcher = asyncio.create_task(self._watch(endpoint, limit))
                async with self._session().request(
                    "GET" if body is None else "POST",
                    yarl.URL(url, encoded=True),
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                    trace_request_ctx=send,
                ) as response:
                    send.arrived = True
                    self._judge(send, route, response, await response.read())
        except TimeoutError:
            send.why = "no answer in time; the node may be cut off from a majority"
        except Exception as error:  # whatever it is, the request may have arrived
            send.why = str(error) or type(error).__name__
        finally:
            if watcher:
                watcher.cancel()
        return send

    def _judge(self, send: _Send, route: Route, response: aiohttp.ClientResponse, body: bytes) -> None:
        """Takes only a node's own answer for one. After a proxy's, anything may have happened."""
        try:
            message = json.loads(body)
        except ValueError:
            message = None
        status = response.status
        send.why = f"HTTP status {status}, not from a node; is that its --http port, and is TLS right?"
        if not isinstance(message, dict):
            return
        if status == 200 and (not route.proof or route.proof in message):
            if route is _routes.CLOCK and (why := self._bind(str(message["cluster"]))):
                send.why = why
            else:
                send.answer = message
        elif type(code := message.get("code")) is int and "message" in message:
            send.why = str(message["message"])
            if "Decree-Refused" in response.headers and code in _REFUSALS:
                send.refusal = code

    def _bind(self, cluster: str) -> str:
        """Keeps to the first cluster that answers. Another would apply a request again."""
        if not re.fullmatch(r"[0-9a-f]{16}", cluster):
            return f"the node gave {cluster!r:.40} as its cluster's id"
        self.cluster = self.cluster or cluster
        if cluster != self.cluster:
            return f"the node is in the cluster {cluster}, and another endpoint in {self.cluster}"
        return ""

    async def _watch(self, node: _Endpoint, limit: asyncio.Timeout) -> None:
        """Ends a try if its node is silent, or is cut off while another is not."""
        while True:
            await asyncio.sleep(_PROBE_INTERVAL)
            health = await self._probe(node)
            if health == "silent" or (health == "cut off" and await self._leave(node)):
                if not limit.expired():
                    limit.reschedule(0)
                return

    async def _leave(self, node: _Endpoint) -> bool:
        for index, other in enumerate(self._endpoints):
            if other is not node and await self._probe(other) == "well":
                self._current = index
                return True
        return False

    async def _probe(self, node: _Endpoint) -> Health:
        async with node.probing:
            if time.monotonic() - node.probed < _PROBE_LIFE:
                return node.health
            answers, url = node.answers, f"{self._scheme}://{node.address}/health"
            try:
                async with (
                    asyncio.timeout(_PROBE_INTERVAL),
                    self._session().get(url, headers=self._headers, allow_redirects=False) as reply,
                ):
                    await reply.read()
                    node.health = "cut off" if reply.status >= 500 else "well"
            except (aiohttp.ClientError, OSError):
                # One that answers other calls is only busy, and moving them would make that worse.
                node.health = "well" if node.answers != answers else "silent"
            node.probed = time.monotonic()
            return node.health
