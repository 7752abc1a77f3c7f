"""Middleware that runs each HTTP request of an ASGI application in a transaction."""

import contextvars
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from ._serving import Answer, serve
from ._work import Work
from .client import AsyncClient
from .errors import WrongState
from .unit import AsyncUnit

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_unit: contextvars.ContextVar[AsyncUnit] = contextvars.ContextVar("decree_asgi_unit")


def current_unit() -> AsyncUnit:
    """Returns the unit of the request that is being served."""
    if (unit := _unit.get(None)) is None:
        raise WrongState("no request is being served here through decree.asgi.Middleware")
    return unit


class Middleware:
    """`decree.wsgi.Middleware` for ASGI. The answer waits until the application has returned."""

    def __init__(self, app: Application, client: AsyncClient, *, timeout: float | None = None) -> None:
        if not isinstance(client, AsyncClient):
            raise TypeError("ASGI middleware needs an AsyncClient")
        self._app, self._client, self._timeout = app, client, timeout

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def run(work: Work) -> Answer:
            token = _unit.set(AsyncUnit(work))
            try:
                return await self._collect(scope, receive)
            finally:
                _unit.reset(token)

        ids = [value for name, value in scope["headers"] if name.lower() == b"decree-transaction"]
        transaction = b",".join(ids).decode("latin-1") if ids else None
        answer = await serve(self._client, transaction, self._timeout, run)
        headers = [(k.lower().encode("latin-1"), v.encode("latin-1")) for k, v in answer.headers]
        await send({"type": "http.response.start", "status": answer.status, "headers": headers})
        await send({"type": "http.response.body", "body": bytes(answer.body)})

    async def _collect(self, scope: Message, receive: Receive) -> Answer:
        answer, complete = Answer(), False

        async def hold(message: Message) -> None:
            nonlocal complete
            if message["type"] == "http.response.start":
                answer.status, pairs = message["status"], message.get("headers", ())
                answer.headers = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in pairs]
            elif message["type"] == "http.response.body":
                answer.body.extend(message.get("body", b""))
                complete = not message.get("more_body")

        # Other ways to answer, such as by a file's path, cannot be held back.
        offered = scope.get("extensions") or {}
        extensions = {k: v for k, v in offered.items() if not k.startswith("http.response.")}
        await self._app({**scope, "extensions": extensions}, receive, hold)
        if not (answer.status and complete):
            raise RuntimeError("the application has returned without a whole answer")
        return answer
