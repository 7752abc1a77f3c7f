"""Middleware that runs each request of a WSGI application in a transaction."""

import contextvars
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._loop import drive
from ._serving import Answer, serve
from ._work import Work
from .client import Client
from .errors import WrongState
from .unit import Unit

_unit: contextvars.ContextVar[Unit] = contextvars.ContextVar("decree_wsgi_unit")


def current_unit() -> Unit:
    """Returns the unit of the request that is being served."""
    if (unit := _unit.get(None)) is None:
        raise WrongState("no request is being served here through decree.wsgi.Middleware")
    return unit


class Middleware:
    """Joins the caller's transaction, or without the header Decree-Transaction makes its own.

    It holds the answer back until the work is prepared or committed. A 2xx to a caller with a
    transaction has a Decree-Receipt, and any other status aborts.
    """

    def __init__(self, app: WSGIApplication, client: Client, *, timeout: float | None = None) -> None:
        if not isinstance(client, Client):
            raise TypeError("WSGI middleware needs a blocking Client")
        self._app, self._client, self._timeout = app, client, timeout

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        async def run(work: Work) -> Answer:
            token = _unit.set(Unit(work))
            try:
                return self._collect(environ)
            finally:
                _unit.reset(token)

        transaction = environ.get("HTTP_DECREE_TRANSACTION")
        answer = drive(serve(self._client._inner, transaction, self._timeout, run))
        start_response(f"{answer.status} {answer.phrase}", answer.headers)
        return [bytes(answer.body)]

    def _collect(self, environ: WSGIEnvironment) -> Answer:
        answer = Answer()

        def start(
            status: str, headers: list[tuple[str, str]], exc_info: Any = None, /
        ) -> Callable[[bytes], object]:
            code, _, answer.phrase = status.partition(" ")
            answer.status, answer.headers = int(code), list(headers)
            answer.body.clear()
            return answer.body.extend

        chunks = self._app(environ, start)
        try:
            for chunk in chunks:
                answer.body.extend(chunk)
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        if not answer.status:
            raise RuntimeError("the application has not called start_response")
        return answer
