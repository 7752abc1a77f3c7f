"""An open transaction, as its owner holds it."""

import contextlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from . import _atomic, _routes
from ._carry import TRANSACTION_HEADER, receipts_of, split
from ._link import RENEW_INTERVAL, Link
from ._loop import Facade, blocking, drive, lift
from ._wire import Json, committed, dumps, loads, result_of
from .errors import AlreadyCommitted, Error, WrongState
from .ops import Op
from .results import Prepared, Reserved, Result
from .unit import AsyncUnit, Unit

R = TypeVar("R")


async def _reserve(
    link: Link, transaction: str, urls: tuple[str, str, str], payload: object, deadline: float
) -> Reserved:
    request = dict(zip(("try", "confirm", "cancel"), urls, strict=True)) | {
        "transaction": transaction,
        "payload": "" if payload is None else dumps("payload", payload),
        "nonce": secrets.token_hex(16),
    }
    response = _atomic.check_open(await link.call(_routes.TRY, request, deadline))
    return Reserved(response["receipt"], loads(response.get("result", "")))


class AsyncTransaction:
    """`async with` commits it, or aborts it after an error. Its lease is renewed until then."""

    def __init__(self, link: Link, name: str, begun: Json) -> None:
        self.id: str = begun["transaction"]
        self.result: Result | None = None
        """That of its commit."""
        self._link, self._name, self._age = link, name, begun["age_ns"]
        self._receipts: list[str] = []
        self._failed = self._closed = False
        self._under_way: set[object] = set()
        self._lease = link.keep_lease({"transaction": self.id}, RENEW_INTERVAL)

    def include(self, *receipts: str) -> None:
        """Adds what other processes prepared to the commit. What is not included rolls back."""
        if self._closed:
            raise WrongState("the transaction's commit or abort has begun")
        self._receipts += split(",".join(receipts))

    async def _own(self, part: Awaitable[R], receipts: Callable[[R], list[str]]) -> R:
        """Includes a part. If that fails, the rest must not commit."""
        self._under_way.add(part)
        try:
            value = await part
            if given := receipts(value):
                self.include(*given)
            else:
                self._failed = self._failed or not self._closed
            return value
        except BaseException:
            self._failed = self._failed or not self._closed
            raise
        finally:
            self._under_way.discard(part)

    async def prepare(self, *ops: Op, timeout: float | None = None) -> Prepared:
        """Checks, locks and stages operations. If it fails, the commit aborts."""
        part = _atomic.prepare(self._link, self.id, list(ops), [], self._link.deadline(timeout))
        return await self._own(part, lambda prepared: [prepared.receipt])

    async def join(
        self, fn: Callable[[AsyncUnit], Awaitable[object]], *, timeout: float | None = None
    ) -> Prepared:
        """Is the client's `join` for the owner. If it fails, the commit aborts."""
        return await self._join(lambda work: fn(AsyncUnit(work)), timeout)

    async def _join(self, fn: _atomic.Function, timeout: float | None) -> Prepared:
        part = _atomic.join(self._link, self.id, fn, self._link.deadline(timeout))
        return await self._own(part, lambda prepared: [prepared.receipt])

    async def reserve(
        self,
        try_url: str,
        confirm_url: str,
        cancel_url: str,
        payload: object = None,
        *,
        timeout: float | None = None,
    ) -> Reserved:
        """Has a node call a TCC service's Try. If it fails, the commit aborts."""
        urls, deadline = (try_url, confirm_url, cancel_url), self._link.deadline(timeout)
        part = _reserve(self._link, self.id, urls, payload, deadline)
        return await self._own(part, lambda reserved: [reserved.receipt])

    async def send(self, call: Callable[[dict[str, str]], Awaitable[R]]) -> R:
        """Makes an HTTP call with the given headers, and includes the receipts of a 2xx.

        The commit aborts unless it gets a 2xx with a receipt. To retry, do so inside `call`.
        """
        return await self._own(call({TRANSACTION_HEADER: self.id}), receipts_of)

    async def commit(self, *, timeout: float | None = None) -> Result:
        """Commits all that was included. After `Unknown` it may be called again."""
        self._failed |= bool(self._under_way) and not self._closed
        self._closed = True
        request: Json = {"transaction": self.id}
        route = _routes.ABORT if self._failed else _routes.COMMIT
        if not self._failed:
            request["receipts"] = self._receipts
        try:
            answer = await self._link.call(route, request, self._link.deadline(timeout))
        finally:
            self._lease.cancel()
        self.result = committed(result_of(answer, self._name))
        return self.result

    async def abort(self, *, timeout: float | None = None) -> None:
        """Frees its locks. After a commit it changes nothing, and raises `AlreadyCommitted`."""
        self._closed = self._failed = True
        self._lease.cancel()
        deadline = self._link.deadline(timeout)
        answer = await self._link.call(_routes.ABORT, {"transaction": self.id}, deadline)
        if (result := result_of(answer, self._name)).outcome != "aborted":
            committed(result)
            raise AlreadyCommitted("the transaction has committed")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._closed:
            return
        if kind is None:
            await self.commit()
        else:
            with contextlib.suppress(Error):  # then its lease lapses
                await self.abort()


class Transaction(Facade[AsyncTransaction]):
    """`with` commits it, or aborts it after an error. Its lease is renewed until then."""

    prepare = blocking(AsyncTransaction.prepare)
    reserve = blocking(AsyncTransaction.reserve)
    commit = blocking(AsyncTransaction.commit)
    abort = blocking(AsyncTransaction.abort)

    @property
    def id(self) -> str:
        return self._inner.id

    @property
    def result(self) -> Result | None:
        """That of its commit."""
        return self._inner.result

    def include(self, *receipts: str) -> None:
        """Adds what other processes prepared to the commit. What is not included rolls back."""
        self._inner.include(*receipts)

    def join(self, fn: Callable[[Unit], object], *, timeout: float | None = None) -> Prepared:
        """Is the client's `join` for the owner. If it fails, the commit aborts."""
        return drive(self._inner._join(lambda work: lift(fn)(Unit(work)), timeout))

    def send(self, call: Callable[[dict[str, str]], R]) -> R:
        """Makes an HTTP call with the given headers, and includes the receipts of a 2xx.

        The commit aborts unless it gets a 2xx with a receipt. To retry, do so inside `call`.
        """
        return drive(self._inner.send(lift(call)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        drive(self._inner.__aexit__(kind))
