"""Runs a `transact` function until its reads hold at its commit."""

import itertools
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import get_args

from . import ops
from ._failure import Failure, chain, report
from ._link import Link
from ._locks import Locks
from ._loop import backoff
from ._wire import b64, committed, responded
from .errors import Conflict, Error, Invalid, OutcomeError, Unavailable, error_of
from .results import Result
from .tx import AsyncTx, TxIsolation

# It takes locks after so many conflicts, or once they have cost this share of its time.
_OPTIMISTIC_RUNS, _OPTIMISTIC_SHARE = 3, 1 / 8


class _Again(Exception):
    """A conflict that is on record or changed nothing. The function's own `Conflict` is not one."""

    def __init__(self, conflict: Conflict) -> None:
        self.result = conflict.result


async def transact(
    link: Link,
    fn: Callable[[AsyncTx], Awaitable[object]],
    name: str,
    isolation: TxIsolation,
    deadline: float,
) -> Result:
    if isolation not in get_args(TxIsolation):
        raise Invalid(f"the isolation {isolation!r:.40} is neither serializable nor snapshot")
    age = await link.now(deadline)
    if earlier := await link.decided(name, "", deadline):
        return committed(earlier)
    patient = time.monotonic() + (deadline - time.monotonic()) * _OPTIMISTIC_SHARE
    conflict: Result | None = None
    locks: Locks | None = None
    try:
        for run in itertools.count(1):
            tx = AsyncTx(link, age, isolation, locks, deadline)
            try:
                return await _run(tx, fn, name)
            except _Again as again:
                conflict = again.result
            except Unavailable:
                if conflict is None or time.monotonic() < deadline:
                    raise
            finally:
                tx._let_go()
            if not locks and tx.at and (run >= _OPTIMISTIC_RUNS or time.monotonic() > patient):
                locks = Locks(link, age, deadline)
            else:
                await link.pause(backoff(0.001, 0.064, run - 1), deadline)
            if locks:
                await locks.begin(tx._checks())
            if time.monotonic() >= deadline:
                break
    finally:
        if locks:
            await locks.release()
    assert conflict is not None
    # Another run under the name may yet commit.
    raise error_of(replace(conflict, outcome="unknown", name=name) if name else conflict)


async def _run(tx: AsyncTx, fn: Callable[[AsyncTx], Awaitable[object]], name: str) -> Result:
    """Commits one run, or validates it if it failed or wrote nothing."""
    own: Exception | None = None
    try:
        await fn(tx)
    except Exception as error:
        own = error
    tx._over = True
    if failure := tx._error or tx._conflict:
        return await _end(tx, name, failure)
    if own is None and (name or tx._pending):
        return await _commit(tx, name)
    result = Result("committed")
    if tx._isolation == "serializable" and tx._validations and not tx._linearizable:
        try:
            result = await tx._execute([])
        except Error as error:
            return await _end(tx, name, error)
    if own is None:
        return replace(result, at=tx.at, response=tx._response)
    for refusal in tx._bad_adds:
        if name and refusal in chain(own):
            return await _end(tx, name, refusal)
    return await report(tx._link, name, "", own, tx._deadline)


async def _commit(tx: AsyncTx, name: str) -> Result:
    # The name has to be consumed, and a request cannot be empty.
    idle = not tx._pending and not tx._checks()
    reply = {"binary_response": b64(tx._response)} if name and tx._response else {}
    try:
        own = [ops.get(name)] if idle else tx._pending
        result = await tx._execute(own, name=name, omit_reads=idle, **reply)
    except Conflict as conflict:
        raise _Again(conflict) from None
    return responded(result, tx._response, filler=idle)


async def _end(tx: AsyncTx, name: str, error: Error) -> Result:
    """Ends a run that failed short of its commit. Such an abort is not yet the name's."""
    if isinstance(error, Conflict):
        raise _Again(error)
    if not name or not isinstance(error, OutcomeError):
        raise error
    failure = Failure(error.result.cause, error.result.reason)
    return await report(tx._link, name, "", failure, tx._deadline)
