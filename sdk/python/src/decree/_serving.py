"""What the WSGI and the ASGI middleware share: a request's transaction, and its answer."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from . import _atomic
from ._carry import RECEIPT_HEADER
from ._work import Work
from .client import AsyncClient
from .errors import Aborted, AlreadyCommitted, Error, Invalid, Unknown

logger = logging.getLogger("decree")


@dataclass
class Answer:
    status: int = 0
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    phrase: str = ""


class _Declined(Exception):
    """The application has answered with another status than 2xx."""


def _failure(error: Error) -> Answer:
    """Leaves the reason to the log, since a database's words may quote its data."""
    logger.warning("a request's transaction has failed: %s", error)
    if isinstance(error, Aborted | AlreadyCommitted):
        status, text = HTTPStatus.CONFLICT, "the request's transaction has aborted"
    elif isinstance(error, Unknown):
        status, text = HTTPStatus.GATEWAY_TIMEOUT, "the transaction's outcome is unknown"
    elif isinstance(error, Invalid):
        status, text = HTTPStatus.BAD_REQUEST, str(error)
    else:
        status, text = HTTPStatus.SERVICE_UNAVAILABLE, "the transaction could not be made"
    body = bytearray(text.encode() + b"\n")
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    return Answer(status.value, headers, body, status.phrase)


async def serve(
    client: AsyncClient,
    transaction: str | None,
    timeout: float | None,
    app: Callable[[Work], Awaitable[Answer]],
) -> Answer:
    """Gives the application's 2xx only once its work is prepared, or without an id committed."""
    answer: Answer | None = None
    own: Exception | None = None

    async def run(work: Work) -> None:
        nonlocal answer, own
        try:
            answer = await app(work)
        except Exception as error:
            own = error
            raise
        if not 200 <= answer.status < 300:
            raise _Declined

    try:
        if transaction is None:
            async with await client.begin(lifetime=max(30, timeout or 0), timeout=timeout) as alone:
                await alone._join(run, timeout)
        else:
            link = client._link
            receipt = (await _atomic.join(link, transaction, run, link.deadline(timeout))).receipt
            assert answer is not None
            answer.headers.append((RECEIPT_HEADER, receipt))
    except _Declined:
        pass
    except Error as error:
        if error is own and not isinstance(error, Aborted):
            raise
        if answer is None or 200 <= answer.status < 300:
            return _failure(error)
    assert answer is not None
    return answer
