"""The client, in its two forms."""

import contextlib
import ssl
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from . import _atomic, _routes, ops
from ._link import Link, check_timeout
from ._loop import Facade, blocking, drive, iterate, lift, spawn
from ._snapshot import snapshot
from ._transact import transact
from ._transport import MAX_TIMEOUT, Transport
from ._wire import Json, check_name, committed, line, result_of
from .errors import Invalid
from .results import Prepared, Read, Reserved, Result
from .sagas import AsyncSagas, Sagas
from .sql import AsyncDatabase, Database
from .transaction import AsyncTransaction, Transaction, _reserve
from .tx import AsyncTx, Tx, TxIsolation
from .unit import AsyncUnit, Unit
from .view import AsyncView, View, _scan
from .workflow.runs import AsyncWorkflows, Workflows

_DEFAULT_ENDPOINT = "127.0.0.1:7401"
_LEASE_MS = 3000  # outlasts an election, and still frees a dead owner's locks in seconds


def _close(transport: Transport) -> None:
    if transport.connected:
        with contextlib.suppress(TimeoutError):
            spawn(transport.close()).result(0.1)


class AsyncClient:
    """`Client` for asyncio. Cancelling a call leaves its outcome unknown."""

    def __init__(
        self,
        endpoints: str | Sequence[str] = _DEFAULT_ENDPOINT,
        *,
        timeout: float = 10,
        tls: ssl.SSLContext | None = None,
        token: str = "",
    ) -> None:
        if isinstance(endpoints, str):
            endpoints = [address.strip() for address in endpoints.split(",")]
        transport = Transport(endpoints, tls, token)
        self._link = Link(transport, check_timeout(timeout), blocking=False)
        self._finalizer = weakref.finalize(self._link.life, _close, transport)

    @property
    def sagas(self) -> AsyncSagas:
        return AsyncSagas(self._link)

    @property
    def workflows(self) -> AsyncWorkflows:
        return AsyncWorkflows(self._link)

    async def close(self) -> None:
        self._finalizer.detach()
        await self._link.run(self._link.transport.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def execute(self, *operations: ops.Op, name: str = "", timeout: float | None = None) -> Result:
        """Applies operations in order, all or nothing. Those that share a name apply at most once."""
        return await self._link.execute(list(operations), self._link.deadline(timeout), name=name)

    async def get(self, key: str, *, timeout: float | None = None) -> Read:
        return (await self.execute(ops.get(key), timeout=timeout)).reads[0]

    def scan(self, prefix: str, *, timeout: float | None = None) -> AsyncGenerator[Read, None]:
        """Yields the keys with a prefix from one snapshot. The time-out is for each page."""
        return _scan(self._link, prefix, "", timeout)

    async def _answer(self, route: _routes.Route, request: Json, timeout: float | None) -> Result:
        answer = await self._link.call(route, request, self._link.deadline(timeout))
        return committed(result_of(answer, request.get("name", "")))

    async def outcome(self, name: str, *, timeout: float | None = None) -> Result:
        """Looks a name up, and changes nothing. It raises `Unknown` while the name is free."""
        return await self._answer(_routes.OUTCOME, {"name": check_name(name, required=True)}, timeout)

    async def outcome_by_id(self, transaction: str, *, timeout: float | None = None) -> Result:
        """Is `outcome` for a transaction's id."""
        return await self._answer(_routes.OUTCOME, {"transaction": transaction}, timeout)

    async def give_up(self, name: str, reason: str = "", *, timeout: float | None = None) -> Result:
        """Consumes a name and raises `Aborted`, unless it has committed."""
        request = {"name": check_name(name, required=True), "reason": line(reason)}
        return await self._answer(_routes.ABORT, request, timeout)

    async def abort(self, transaction: str, reason: str = "", *, timeout: float | None = None) -> Result:
        """Aborts a transaction by its id and raises `Aborted`, unless it has committed."""
        request = {"transaction": transaction, "reason": line(reason)}
        return await self._answer(_routes.ABORT, request, timeout)

    async def finish_transaction(self, transaction: str, *, timeout: float | None = None) -> None:
        """Returns once the SQL databases of a committed transaction show it."""
        deadline = self._link.deadline(timeout)
        await self._link.call(_routes.FINISH, {"transaction": transaction}, deadline)

    async def transact(
        self,
        fn: Callable[[AsyncTx], Awaitable[object]],
        *,
        name: str = "",
        isolation: TxIsolation = "serializable",
        timeout: float | None = None,
    ) -> Result:
        """See `Client.transact`."""
        return await transact(self._link, fn, name, isolation, self._link.deadline(timeout))

    async def atomic(
        self,
        fn: Callable[[AsyncUnit], Awaitable[object]],
        *,
        name: str = "",
        body: str | bytes = "",
        timeout: float | None = None,
    ) -> Result:
        """See `Client.atomic`."""
        link, deadline = self._link, self._link.deadline(timeout)
        return await _atomic.atomic(link, lambda work: fn(AsyncUnit(work)), name, body, deadline)

    async def join(
        self,
        transaction: str,
        fn: Callable[[AsyncUnit], Awaitable[object]],
        *,
        timeout: float | None = None,
    ) -> Prepared:
        """See `Client.join`."""
        link, deadline = self._link, self._link.deadline(timeout)
        return await _atomic.join(link, transaction, lambda work: fn(AsyncUnit(work)), deadline)

    async def prepare(self, transaction: str, *operations: ops.Op, timeout: float | None = None) -> Prepared:
        """Checks, locks and stages operations within another process's transaction."""
        deadline = self._link.deadline(timeout)
        return await _atomic.prepare(self._link, transaction, list(operations), [], deadline)

    async def reserve(
        self,
        transaction: str,
        try_url: str,
        confirm_url: str,
        cancel_url: str,
        payload: object = None,
        *,
        timeout: float | None = None,
    ) -> Reserved:
        """Has a node call a TCC service's Try within another process's transaction."""
        urls, deadline = (try_url, confirm_url, cancel_url), self._link.deadline(timeout)
        return await _reserve(self._link, transaction, urls, payload, deadline)

    async def begin(
        self,
        *,
        name: str = "",
        lifetime: float = 30,
        retry_of: AsyncTransaction | None = None,
        timeout: float | None = None,
    ) -> AsyncTransaction:
        """See `Client.begin`."""
        if check_timeout(lifetime) > MAX_TIMEOUT:
            raise Invalid(f"the lifetime is {lifetime} s; the limit is {MAX_TIMEOUT:.0f}")
        request = {
            "name": check_name(name),
            "timeout_ms": max(1, int(lifetime * 1000)),
            "lease_ms": _LEASE_MS,
            "age_ns": retry_of._age if retry_of else "0",
        }
        begun = await self._link.call(_routes.BEGIN, request, self._link.deadline(timeout))
        return AsyncTransaction(self._link, name, _atomic.check_open(begun))

    async def take_snapshot(self, *, timeout: float | None = None) -> str:
        """Returns the timestamp of a state with every transaction that was acknowledged so far."""
        return str((await self._link.call(_routes.SNAPSHOT, {}, self._link.deadline(timeout)))["at"])

    async def keep_snapshot(self, at: str, *, timeout: float | None = None) -> float:
        """Starts a snapshot's retention again, and returns for how many seconds it will last."""
        kept = await self._link.call(_routes.KEEP, {"at": at}, self._link.deadline(timeout))
        return int(kept["life_ms"]) / 1000

    def view(
        self, at: str | None = None, *, timeout: float | None = None
    ) -> contextlib.AbstractAsyncContextManager[AsyncView]:
        """See `Client.view`."""
        return snapshot(self._link, (), at, timeout)

    def snapshot(
        self, *databases: AsyncDatabase[Any], timeout: float | None = None
    ) -> contextlib.AbstractAsyncContextManager[AsyncView]:
        """See `Client.snapshot`."""
        return snapshot(self._link, databases, None, timeout)


@contextlib.contextmanager
def _viewing(manager: contextlib.AbstractAsyncContextManager[AsyncView]) -> Iterator[View]:
    view = View(drive(manager.__aenter__()))
    try:
        yield view
    except BaseException as error:
        drive(manager.__aexit__(type(error), error, error.__traceback__))
        raise
    drive(manager.__aexit__(None, None, None))


class Client(Facade[AsyncClient]):
    """A connection to a cluster, for any number of threads.

    `endpoints` are the HOST:PORT of its nodes' HTTP ports, as a list or with commas between.
    `timeout` is each call's default, in seconds. The client stays with the cluster that first
    answers it, so a restored or a new one needs a new client.
    """

    def __init__(
        self,
        endpoints: str | Sequence[str] = _DEFAULT_ENDPOINT,
        *,
        timeout: float = 10,
        tls: ssl.SSLContext | None = None,
        token: str = "",
    ) -> None:
        super().__init__(AsyncClient(endpoints, timeout=timeout, tls=tls, token=token))
        self._link = self._inner._link = replace(self._inner._link, blocking=True)
        self.sagas = Sagas(self._inner.sagas)
        self.workflows = Workflows(self._inner.workflows)

    close = blocking(AsyncClient.close)
    execute = blocking(AsyncClient.execute)
    get = blocking(AsyncClient.get)
    outcome = blocking(AsyncClient.outcome)
    outcome_by_id = blocking(AsyncClient.outcome_by_id)
    give_up = blocking(AsyncClient.give_up)
    abort = blocking(AsyncClient.abort)
    finish_transaction = blocking(AsyncClient.finish_transaction)
    prepare = blocking(AsyncClient.prepare)
    reserve = blocking(AsyncClient.reserve)
    take_snapshot = blocking(AsyncClient.take_snapshot)
    keep_snapshot = blocking(AsyncClient.keep_snapshot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def scan(self, prefix: str, *, timeout: float | None = None) -> Iterator[Read]:
        """Yields the keys with a prefix from one snapshot. The time-out is for each page."""
        return iterate(self._inner.scan(prefix, timeout=timeout))

    def transact(
        self,
        fn: Callable[[Tx], object],
        *,
        name: str = "",
        isolation: TxIsolation = "serializable",
        timeout: float | None = None,
    ) -> Result:
        """Runs `fn` on one snapshot, and commits its writes if all that it read is unchanged.

        If not, it runs `fn` again, so that should have no other effect. An error from `fn` is
        passed on only if its reads were up to date. If the name is consumed, `fn` does not run.
        """
        link, deadline = self._link, self._link.deadline(timeout)
        return drive(transact(link, lambda tx: lift(fn)(Tx(tx)), name, isolation, deadline))

    def atomic(
        self,
        fn: Callable[[Unit], object],
        *,
        name: str = "",
        body: str | bytes = "",
        timeout: float | None = None,
    ) -> Result:
        """Runs `fn` once, and commits its work in SQL databases and on the shards, all or nothing.

        A failed statement raises `Aborted`, and an error of `fn`'s own is passed on. If the name is
        consumed, `fn` does not run; with another `body`, that raises `NameReused`. Under a name,
        a failure that does not lie in the data leaves the name free, and so raises `Unknown`.
        """
        link, deadline = self._link, self._link.deadline(timeout)
        return drive(_atomic.atomic(link, lambda work: lift(fn)(Unit(work)), name, body, deadline))

    def join(
        self, transaction: str, fn: Callable[[Unit], object], *, timeout: float | None = None
    ) -> Prepared:
        """Runs `fn` within another process's transaction, and prepares its work.

        Send the receipt back to the owner. If it fails in any way, it aborts the whole transaction.
        """
        link, deadline = self._link, self._link.deadline(timeout)
        return drive(_atomic.join(link, transaction, lambda work: lift(fn)(Unit(work)), deadline))

    def begin(
        self,
        *,
        name: str = "",
        lifetime: float = 30,
        retry_of: Transaction | None = None,
        timeout: float | None = None,
    ) -> Transaction:
        """Opens a transaction that other processes can join, for `lifetime` seconds at most.

        It raises `AlreadyCommitted` if the name has. After a `Conflict`, pass the earlier try as
        `retry_of`: the new one takes its age, and older transactions win.
        """
        earlier = retry_of._inner if retry_of else None
        begun = self._inner.begin(name=name, lifetime=lifetime, retry_of=earlier, timeout=timeout)
        return Transaction(drive(begun))

    def view(
        self, at: str | None = None, *, timeout: float | None = None
    ) -> contextlib.AbstractContextManager[View]:
        """Keeps a snapshot of the shards alive for a block: a new one, or that of a timestamp."""
        return _viewing(snapshot(self._link, (), at, timeout))

    def snapshot(
        self, *databases: Database[Any], timeout: float | None = None
    ) -> contextlib.AbstractContextManager[View]:
        """Is `view` with a read-only transaction in each database.

        Every transaction of Decree's shows in all of them and on the shards, or nowhere.
        """
        return _viewing(snapshot(self._link, databases, None, timeout))
