"""Commits a unit by itself, or prepares it within an open transaction."""

import contextlib
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from . import _routes, _xa, ops
from ._branch import Branch
from ._failure import Failure, report
from ._link import Link, RequestId
from ._wire import (
    Json,
    b64,
    binary,
    check_name,
    committed,
    pages_of,
    reads_of,
    responded,
    result_of,
)
from ._work import Work
from .errors import Aborted, AlreadyCommitted, Error, OutcomeError, Unknown, error_of
from .results import Prepared, Result
from .sql import FINISH_TIMEOUT

Function = Callable[[Work], Awaitable[object]]

# Leaves time to log a lease within the second that recovery waits for a prepared branch's vote.
_LEASE_AFTER = 0.4


async def atomic(link: Link, fn: Function, name: str, body: str | bytes, deadline: float) -> Result:
    check_name(name)
    fingerprint = b64(hashlib.sha256(binary("body", body)).digest()[:16]) if name and body else ""
    now = await link.now(deadline)
    if earlier := await link.decided(name, fingerprint, deadline):
        return committed(earlier)
    id = RequestId.outliving(deadline, now)
    work = Work(link, _xa.gtrid(link.transport.cluster, id.expires_ns, id.nonce), deadline)
    verdict = "roll_back"  # safe for as long as no vote may have reached the cluster
    try:
        try:
            await work.run(lambda: fn(work))
            alone = len(work.branches) == 1 and not work.ops and not name
            if alone:
                await work.each(Branch.wrap_up)
            else:
                votes = await _prepare_under_lease(work, id)
        except Exception as error:
            await work.end(verdict)
            return await report(link, name, fingerprint, error, deadline)
        idle = not work.branches and not work.ops
        if alone:
            await work.branches[0].commit_alone()
        if alone or (idle and not name):
            return Result("committed", response=work.response)
        # The name has to be consumed, and a request cannot be empty.
        operations = [ops.get(name)] if idle else work.ops
        # As optimistic it is known by its fingerprint, not by operations that fn may choose anew.
        request = {
            "name": name,
            "operations": ops._encode(operations),
            "branches": votes,
            "request_id": id.fields(),
            "age_ns": str(now),
            "fingerprint": fingerprint,
            "optimistic": True,
            "own_operations": len(operations),
            "omit_reads": idle,
        }
        if name and work.response:
            request["binary_response"] = b64(work.response)
        verdict = "wait"  # from here on also after a cancel or an interrupt
        try:
            answer = await link.call(_routes.EXECUTE, request, deadline)
        except Error as error:
            if not isinstance(error, Unknown):
                verdict = "roll_back"
            raise
        if answer.get("verdict") in ("commit", "roll_back"):
            verdict = answer["verdict"]
        result = result_of(answer, name)
        work.heard(result.cause)
    finally:
        await work.end(verdict)
    if verdict == "commit" and work.unfinished:
        result = replace(result, unfinished=f"0-{id.expires_ns:x}-{id.nonce.hex()}")
    return responded(committed(result), work.response, filler=idle)


async def _prepare_under_lease(work: Work, id: RequestId) -> list[Json]:
    """A slow branch must not get the prepared ones taken for orphans."""
    if not work.branches:
        return []
    lease = work.link.keep_lease({"request_id": id.fields()}, _LEASE_AFTER)
    try:
        return await work.prepare()
    finally:
        lease.cancel()


def check_open(response: Json) -> Json:
    """Raises if the answer to a begin, a prepare or a try says that the transaction is over."""
    if (ended := response.get("ended")) is None:
        return response
    committed(result_of(ended))
    raise AlreadyCommitted("the transaction, or another under its name, has committed")


async def prepare(
    link: Link, transaction: str, operations: list[ops.Op], votes: list[Json], deadline: float
) -> Prepared:
    request = {
        "transaction": transaction,
        "operations": ops._encode(operations),
        "branches": votes,
        "nonce": secrets.token_hex(16),
    }
    response = check_open(await link.call(_routes.PREPARE, request, deadline))
    return Prepared(response["receipt"], reads_of(response), pages_of(response))


async def join(link: Link, transaction: str, fn: Function, deadline: float) -> Prepared:
    attempt = _xa.parse_transaction(transaction)
    settled = False  # the transaction has this part's vote, or has ended
    try:
        await link.now(deadline)
        work = Work(link, _xa.gtrid(link.transport.cluster, *attempt), deadline, transaction)
        verdict = "roll_back"
        try:
            await work.run(lambda: fn(work))
            votes = await work.prepare()
            idle = not votes and not work.ops  # it still gives a receipt, for a read of no use
            operations = [ops.get(transaction)] if idle else work.ops
            verdict = "wait"
            try:
                prepared = await prepare(link, transaction, operations, votes, deadline)
            except (OutcomeError, AlreadyCommitted) as error:
                settled = not isinstance(error, Unknown)
                if isinstance(error, OutcomeError):
                    work.heard(error.result.cause)
                if isinstance(error, Aborted):  # the cluster may not know the branches' database
                    verdict = "roll_back"
                raise
            settled = True
        finally:
            await work.end(verdict)
    except Failure as failure:
        raise await _refuse(link, transaction, failure) from failure.error
    except BaseException:
        if not settled:
            request = {"transaction": transaction, "reason": "a process that took part failed"}
            with contextlib.suppress(Error):  # without this part's receipt, it commits nothing of it
                await link.call(_routes.ABORT, request, time.monotonic() + FINISH_TIMEOUT)
        raise
    receipt = ",".join([prepared.receipt, *work.receipts])
    return Prepared(receipt) if idle else replace(prepared, receipt=receipt)


async def _refuse(link: Link, transaction: str, failure: Failure) -> Error:
    cause = failure.cause
    if cause == "refused" and not failure.in_work:
        cause = "unavailable"  # "refused" would consume the transaction's name
    request = {"transaction": transaction, "cause": cause, "reason": failure.reason}
    try:
        answer = await link.call(_routes.ABORT, request, time.monotonic() + FINISH_TIMEOUT)
    except Error:
        return failure.outcome("unknown")
    result = result_of(answer)
    if result.outcome == "committed":
        return AlreadyCommitted("the transaction has committed without this part")
    if result.outcome == "aborted" and result.reason == failure.reason:
        result = replace(result, cause=failure.cause)
    return error_of(result)
