"""Starts, watches and steers sagas, as `client.sagas`."""

import secrets
from collections.abc import AsyncGenerator, Iterator, Mapping

from . import _routes
from ._link import Link
from ._loop import Facade, blocking, iterate
from ._waits import completed
from ._wire import Json, check_name, dumps, fill
from .errors import Unknown
from .results import Result, Saga, SagaStep

Definition = str | Mapping[str, object]
"""JSON or YAML text, or its decoded form. Only `"template": True` has the latter expanded."""


def _saga_of(message: Json) -> Saga:
    steps = tuple(fill(SagaStep, step) for step in message.get("steps", ()))
    return fill(Saga, message | {"steps": steps})


def _optional(what: str, value: object) -> str:
    return "" if value is None else dumps(what, value)


class AsyncSagas:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def _start(
        self, name: str, definition: Definition, input: object, wait: bool, deadline: float
    ) -> Json:
        if not isinstance(definition, str):
            text = dumps("definition", dict(definition))
            # A node of the first release would expand the text. It refuses this field.
            plain = {"template": False, **definition}
            definition = dumps("definition", plain) if "${" in text else text
        query = {"name": check_name(name), "wait": wait, "input": _optional("input", input)}
        # One expiry for all resends, so that none outlasts the saga and runs it again.
        query["expires_ns"] = str((await self._link.request_id(deadline)).expires_ns)
        saga = await self._link.call(_routes.START_SAGA, query, deadline, definition)
        if saga["state"] == "unknown":
            raise Unknown(Result("unknown", name, "unavailable", saga.get("error", "")))
        return saga

    async def start(
        self, name: str, definition: Definition, input: object = None, *, timeout: float | None = None
    ) -> Saga:
        """Has the cluster run a saga, unless the name has one. After `Unknown`, start it again."""
        deadline = self._link.deadline(timeout)
        return _saga_of(await self._start(name, definition, input, False, deadline))

    async def run(
        self, name: str, definition: Definition, input: object = None, *, timeout: float | None = None
    ) -> Saga:
        """Is `start` and `wait` in one call."""
        link, patience = self._link, self._link.patience(timeout)
        saga = await self._start(name, definition, input, True, link.deadline(timeout))
        return _saga_of(await completed(link, _routes.SHOW_SAGA, "saga", saga, patience))

    async def wait(self, name: str, *, timeout: float | None = None) -> Saga:
        """Raises `Aborted` if it was compensated, and `Unknown` if it runs on past the time-out."""
        link, patience = self._link, self._link.patience(timeout)
        query = {"name": check_name(name)}
        saga = await link.call(_routes.SHOW_SAGA, query, link.deadline(timeout))
        return _saga_of(await completed(link, _routes.SHOW_SAGA, "saga", saga, patience))

    async def show(self, name: str, *, timeout: float | None = None) -> Saga:
        query, deadline = {"name": check_name(name)}, self._link.deadline(timeout)
        return _saga_of(await self._link.call(_routes.SHOW_SAGA, query, deadline))

    async def list(
        self, *, state: str = "", prefix: str = "", labels: Mapping[str, str] | None = None
    ) -> AsyncGenerator[Saga, None]:
        """Yields the sagas by name, without their steps."""
        wanted = dict(labels or {})
        query = {"state": state, "prefix": prefix, "label": [f"{k}={v}" for k, v in wanted.items()]}
        while True:
            page = await self._link.call(_routes.LIST_SAGAS, query, self._link.deadline())
            for saga in map(_saga_of, page["sagas"]):
                if wanted.items() <= saga.labels.items():  # the first release skips the labels
                    yield saga
            query["after"] = page["next"]
            if not page["next"]:
                return

    async def _steer(self, action: str, name: str, value: object = None, **query: object) -> Saga:
        route, document = _routes.steer("saga", action), _optional("result", value)
        query["name"] = check_name(name)
        return _saga_of(await self._link.call(route, query, self._link.deadline(), document))

    async def retry(self, name: str) -> Saga:
        """Ends a back-off, so that the next try is made now."""
        return await self._steer("retry", name)

    async def cancel(self, name: str) -> Saga:
        """Makes it compensate. It raises `WrongState` once that has reached its pivot."""
        return await self._steer("cancel", name)

    async def signal(self, name: str, signal: str, value: object = None) -> Saga:
        """Ends the step that waits for the signal, now or when the saga gets there."""
        return await self._steer("signal", name, value, signal_name=signal)

    async def resolve(
        self,
        name: str,
        step: str = "",
        result: object = None,
        *,
        compensation: bool = False,
        failed: bool = False,
    ) -> Saga:
        """Takes a failing action or compensation as done by hand, or an action as `failed`."""
        nonce = secrets.randbits(64) | 1
        return await self._steer(
            "resolve", name, result, step=step, compensation=compensation, failed=failed, nonce=nonce
        )


class Sagas(Facade[AsyncSagas]):
    start = blocking(AsyncSagas.start)
    run = blocking(AsyncSagas.run)
    wait = blocking(AsyncSagas.wait)
    show = blocking(AsyncSagas.show)
    retry = blocking(AsyncSagas.retry)
    cancel = blocking(AsyncSagas.cancel)
    signal = blocking(AsyncSagas.signal)
    resolve = blocking(AsyncSagas.resolve)

    def list(
        self, *, state: str = "", prefix: str = "", labels: Mapping[str, str] | None = None
    ) -> Iterator[Saga]:
        """Yields the sagas by name, without their steps."""
        return iterate(self._inner.list(state=state, prefix=prefix, labels=labels))
