"""One run of a `transact` function: it reads one snapshot, and keeps its writes until the end."""

import base64
import re
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Literal

from . import _routes, ops
from ._link import Link
from ._locks import Locks
from ._loop import Facade, blocking
from ._wire import check_response
from .errors import CheckFailed, Conflict, Error, Invalid, SnapshotTooOld, WrongState
from .ops import Op
from .results import Read, Result
from .view import _keep_alive

TxIsolation = Literal["serializable", "snapshot"]

_MAX_RECHECKS = 40_000  # bounds the keys that one run has checked to move its snapshot


def _int64(value: bytes) -> int | None:
    if re.fullmatch(rb"[+-]?0*[0-9]{1,19}", value) and -(2**63) <= int(value) < 2**63:
        return int(value)
    return None


class AsyncTx:
    """It sees its own writes. Await one of its reads at a time."""

    def __init__(
        self, link: Link, age: int, isolation: TxIsolation, locks: Locks | None, deadline: float
    ) -> None:
        self.at = ""
        """The timestamp of the snapshot that it has read so far."""
        self._link, self._age, self._isolation = link, age, isolation
        self._locks, self._deadline = locks, deadline
        self._keeping: Future[None] | None = None
        self._rechecks = self._requests = self._keys_read = 0
        self._linearizable = False  # its one read was of the present
        self._fetching = self._over = False
        self._reads: dict[str, Read] = {}
        self._scanned: set[str] = set()
        self._validations: list[Op] = []
        self._pending: list[Op] = []
        self._writes: dict[str, list[Op]] = {}
        self._response = b""
        self._error: Error | None = None  # the first failure, which the function cannot hide
        self._conflict: Conflict | None = None  # it is known not to validate
        self._bad_adds: list[CheckFailed] = []

    async def get(self, key: str) -> Read:
        return (await self.get_all(key))[0]

    async def get_all(self, *keys: str) -> list[Read]:
        """Reads several keys in one round trip."""
        # A key that is put or deleted needs no read, which could only conflict.
        wanted = [k for k in dict.fromkeys(keys) if k not in self._reads and not self._replaced(k)]
        if wanted:
            for read in (await self._fetch([ops.get(key) for key in wanted])).reads:
                self._reads[read.key] = read
                self._validations.append(ops.check_version(read.key, read.version))
        return [self._overlay(self._reads.get(key, Read(key))) for key in keys]

    async def scan(self, prefix: str) -> list[Read]:
        """Reads all keys with a prefix, in byte order. A change to any of them is a conflict."""
        found = {key: Read(key) for key in self._writes if key.startswith(prefix)}
        after = ""
        while True:
            result = await self._fetch([ops.scan(prefix, after=after)])
            # If nothing has changed since the first page, all later ones agree with it.
            if prefix not in self._scanned:
                self._scanned.add(prefix)
                self._validations.append(ops.check_scan_version(prefix, result.pages[0].version))
            found.update((read.key, read) for read in result.reads)
            if not (after := result.pages[0].next):
                return [read for key in sorted(found) if (read := self._overlay(found[key])).found]

    def put(self, key: str, value: str | bytes) -> None:
        self.apply(ops.put(key, value))

    def delete(self, key: str) -> None:
        self.apply(ops.delete(key))

    def apply(self, *operations: Op) -> None:
        """Adds writes, events and checks to the commit. An add reads nothing, so conflicts less."""
        self._check_usable()
        ops._encode(operations)
        for op in operations:
            if op.kind in ("get", "scan"):
                self._error = Invalid("apply takes writes and checks; read with get or scan")
                raise self._error
            self._pending.append(op)
            if op.kind == "add":
                self._writes.setdefault(op.key, []).append(op)
            elif op.kind in ("put", "delete"):
                self._writes[op.key] = [op]

    def respond(self, response: str | bytes) -> None:
        """Sets `Result.response`, which every later call under the same name gets too."""
        self._response = check_response(response)

    def _check_usable(self) -> None:
        if self._over:
            raise WrongState("the transaction was used after its function had returned")

    def _replaced(self, key: str) -> bool:
        return key in self._writes and self._writes[key][0].kind != "add"

    def _overlay(self, read: Read) -> Read:
        key, read = read.key, replace(read, operation=0)
        for write in self._writes.get(key, ()):
            value = base64.b64decode(write.fields.get("binary_value", ""))
            if write.kind == "add":
                number, delta = _int64(read.value) if read.found else 0, int(write.fields["delta"])
                if number is None:
                    raise self._bad_add(key, delta, "not_a_number", "it is no number")
                if _int64(value := str(number + delta).encode()) is None:
                    raise self._bad_add(key, delta, "overflow", "it would overflow")
            read = Read(key, write.kind != "delete", value)
        return read

    def _bad_add(self, key: str, delta: int, cause: str, why: str) -> CheckFailed:
        refusal = CheckFailed(Result("aborted", "", cause, f"cannot add {delta} to {key!r}: {why}"))
        self._bad_adds.append(refusal)
        return refusal

    async def _fetch(self, reads: list[Op]) -> Result:
        self._check_usable()
        if self._fetching:  # each would take a snapshot of its own
            self._error = Invalid("a transaction reads one thing at a time; use get_all")
            raise self._error
        self._fetching = True
        try:
            if self._isolation == "serializable":
                result = await self._fetch_current(reads)
            else:
                result = await self._fetch_fixed(reads)
            self._keys_read += 1 + len(result.reads)
            return result
        except Error as error:
            self._error = self._error or error
            raise
        finally:
            self._fetching, self._requests = False, self._requests + 1

    async def _fetch_fixed(self, reads: list[Op]) -> Result:
        if not self.at:  # of all the shards, since nothing will validate the reads
            self._move_to((await self._link.call(_routes.SNAPSHOT, {}, self._deadline))["at"])
        return await self._link.read_at(self.at, reads, self._deadline)

    async def _fetch_current(self, reads: list[Op]) -> Result:
        """The first read's snapshot may lack a write on another shard, and then moves forward."""
        if self._locks:
            await self._locks.take(reads)
        if self._requests == 0:
            first = await self._refresh(reads)
            self._linearizable = not first.at or (len(first.shards) == 1 and not first.outdated)
            return first
        self._linearizable = False
        if not self.at:  # the cluster is in the middle of an upgrade
            return await self._link.execute(reads, self._deadline, age_ns=str(self._age))
        try:
            old = await self._link.read_at(self.at, reads, self._deadline)
        except SnapshotTooOld:
            return await self._refresh(reads)
        if not old.outdated or self._conflict or self._rechecks + self._keys_read > _MAX_RECHECKS:
            return old
        try:
            return await self._refresh(reads)
        except Error as error:
            if isinstance(error, Conflict):
                self._conflict = error  # it goes on, and shows what the next run will read
            return old

    async def _refresh(self, reads: list[Op]) -> Result:
        self._rechecks += self._keys_read
        try:
            result = await self._execute(reads, snapshot=True, optimistic=bool(self._validations))
        except SnapshotTooOld as error:  # it has waited for a lock for that long
            raise Conflict(Result("aborted", "", "conflict", str(error))) from None
        if result.at:
            self._move_to(result.at)
        return result

    def _move_to(self, at: str) -> None:
        self._let_go()
        self.at, self._keeping = at, _keep_alive(self._link, at)

    def _let_go(self) -> None:
        if self._keeping:
            self._keeping.cancel()

    def _checks(self) -> list[Op]:
        if self._isolation == "serializable":
            return self._validations
        scanned = tuple(self._scanned)
        return [  # other adds commute
            ops.check_version(key, self.at)
            for key in sorted(self._writes)
            if self.at and (self._replaced(key) or key in self._reads or key.startswith(scanned))
        ]

    async def _execute(self, own: list[Op], **fields: Any) -> Result:
        """Validates the reads, and then applies the operations."""
        request = {"optimistic": True, "age_ns": str(self._age), "after": self.at} | fields
        operations = self._checks() + own
        return await self._link.execute(operations, self._deadline, own_operations=len(own), **request)


class Tx(Facade[AsyncTx]):
    """It sees its own writes. It is for one thread."""

    get = blocking(AsyncTx.get)
    get_all = blocking(AsyncTx.get_all)
    scan = blocking(AsyncTx.scan)

    @property
    def at(self) -> str:
        """The timestamp of the snapshot that it has read so far."""
        return self._inner.at

    def put(self, key: str, value: str | bytes) -> None:
        self._inner.put(key, value)

    def delete(self, key: str) -> None:
        self._inner.delete(key)

    def apply(self, *operations: Op) -> None:
        """Adds writes, events and checks to the commit. An add reads nothing, so conflicts less."""
        self._inner.apply(*operations)

    def respond(self, response: str | bytes) -> None:
        """Sets `Result.response`, which every later call under the same name gets too."""
        self._inner.respond(response)
