"""A unit's transaction in one SQL database."""

import contextlib
import secrets
import time
from typing import TYPE_CHECKING, Any, Literal

from . import _routes, _xa
from ._failure import Failure, codes, describe
from ._wire import Json
from .errors import Error, NotFound
from .sql import FINISH_TIMEOUT, Alarm, Connection

if TYPE_CHECKING:
    from ._work import Work

# No such branch in PostgreSQL or MySQL, or MariaDB has rolled back one that wrote nothing.
_GONE = ("42704", "1397", "1402")


async def look_up(work: "Work", name: str, *, fresh: bool = False) -> Json:
    resources = work.link.resources
    if not fresh and (known := resources.get(name)):
        return known
    try:
        resource = await work.link.call(_routes.RESOURCE, {"name": name}, work.deadline)
    except Error as error:
        cause = "wrong_resource" if isinstance(error, NotFound) else "unavailable"
        raise Failure(cause, str(error)) from None
    resources[name] = resource
    return resource


class Branch:
    """Its methods raise `Failure`, or the driver's error for the unit to diagnose."""

    def __init__(self, work: "Work", resource: Json, connection: Connection[Any]) -> None:
        self._work, self._resource, self.connection = work, resource, connection
        self.name: str = _xa.check_resource(resource["name"])
        self._mysql = connection.dialect == "mysql"
        number = secrets.randbits(64)
        bqual = f"{self.name}:{number:x}"
        self._id = f"'{work.gtrid}','{bqual}'" if self._mysql else f"'{work.gtrid}:{bqual}'"
        self.vote: Json = {"resource": self.name, "number": str(number), "certain": True}
        # It counts as prepared from the moment that the prepare is sent.
        self._state: Literal["idle", "active", "ended", "prepared"] = "idle"
        self._replicated = False
        self.alarm = Alarm(connection, work.deadline)

    async def begin(self, isolation: str | None) -> None:
        level = f" ISOLATION LEVEL {isolation.upper()}" if isolation else ""
        connection = self.connection
        try:
            if self._resource["database"] != connection.dialect:
                raise LookupError(f"that is {self._resource['database']}")
            if self._mysql:
                await self._identify()
                self._state = "active"
                if level:
                    await connection.execute("SET TRANSACTION" + level)
                await connection.execute("XA START " + self._id)
            else:
                self._state = "active"
                # The setting ends with the transaction, and so tells that it is still this one.
                await connection.execute(f"BEGIN{level}; SET LOCAL decree.branch = 'open'")
        except Exception as error:
            raise self._misconnected(error) from None
        connection.watch.deadline, connection.watch.open = self._work.deadline, True

    def _misconnected(self, error: Exception) -> Failure:
        if isinstance(error, Failure):
            return error
        failure = self._work.diagnose(self.name, error)
        if failure.cause != "refused" and not isinstance(error, LookupError):
            return failure
        reason = (
            f"the connection is to another database than the nodes know as {self.name}, "
            f"or cannot start a branch there: {describe(error)}"
        )
        return Failure("wrong_resource", reason, error)

    async def _identify(self) -> None:
        """Has to pass before the prepare: the cluster would never find a branch elsewhere."""
        try:
            row = await self.connection.row(_xa.MY_IDENTIFY if self._mysql else _xa.PG_IDENTIFY)
        except Exception as error:
            raise self._misconnected(error) from None
        identity, flaw, role, self.vote["server"], replicated = row[:5]
        self._replicated = replicated == "1"
        if self._mysql:
            rows, tables = row[5].split()
            self.connection.limit_lock_waits((int(rows), int(tables)))
        await self._admit(identity + flaw, role)

    async def _admit(self, identity: str, role: str) -> None:
        self.vote["identity"] = identity
        if _xa.objection(self._resource, identity, role):
            self._resource = await look_up(self._work, self.name, fresh=True)
            if objection := _xa.objection(self._resource, identity, role):
                raise Failure(*objection)

    def ended(self) -> Failure:
        why = "a statement ended the transaction; what came before it is outside Decree's control"
        return Failure("refused", f"{self.name}: {why}")

    async def wrap_up(self) -> None:
        """Ends the statements, and makes sure that the transaction is sound."""
        if self._mysql:
            await self.connection.restore()  # a backup's lock must not cut the prepare short
            await self.connection.execute("XA END " + self._id)
            self._state = "ended"
        else:
            await self._wrap_up_postgres()

    async def _wrap_up_postgres(self) -> None:
        connection, vote = self.connection, self.vote
        try:
            # In a failed transaction a prepare rolls back and reports no error. A query does.
            row = await connection.row(_xa.PG_STANDING)
        except Exception as error:
            raise self._work.diagnose(self.name, connection.watch.last or error) from None
        role, marker, same_role, xid, server, vote["server"], vote["position"], certain, _ = row
        vote["certain"] = certain == "1"
        if marker != "open":
            raise self.ended()
        if xid:
            vote["xid"] = xid
        else:
            vote["read_only"] = await connection.row(_xa.PG_WRITE_LOCKS) == ["0"]
        if same_role != "t":
            # The branch belongs to the role that prepares it. Deferred triggers run as the caller's.
            await connection.execute("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL role TO DEFAULT")
        identities = self._work.link.identities
        if same_role == "t" and identities.get(server) == self._resource["identity"]:
            await self._admit(identities[server], role)
        else:
            await self._identify()
            identities[server] = vote["identity"]

    async def prepare(self) -> None:
        await self.wrap_up()
        if self.vote.get("read_only"):  # it stays open, since it may have a NOTIFY to send
            return
        self._state = "prepared"
        verb = _xa.MY_DETACH + "XA PREPARE " if self._mysql else "PREPARE TRANSACTION "
        try:
            await self.connection.execute(verb + self._id)
        except Exception as error:
            if codes(error)[0] != "55000":
                raise
            hint = "max_prepared_transactions must be above 0, see decree doctor"
            raise Failure("unavailable", f"{self.name}: {error}; {hint}", error) from None
        # A cancel ends PostgreSQL's wait for its standby, and the prepare then succeeds.
        if self.connection.interrupted:
            raise TimeoutError
        if self._mysql and self._replicated:
            # If the server has been demoted meanwhile, its successor may never get the prepare.
            flaw, position, certain = await self.connection.row(_xa.MY_PREPARED)
            self.vote["certain"] = certain == "1"
            if len(position) <= _xa.MAX_POSITION_BYTES:
                self.vote["position"] = position
            await self._admit(self.vote["identity"] + flaw, self._resource.get("role", ""))

    async def commit_alone(self) -> None:
        """Follows `wrap_up`. Nobody but the database knows the outcome of a commit in one phase."""
        try:
            await self.connection.execute(f"XA COMMIT {self._id} ONE PHASE" if self._mysql else "COMMIT")
        except Exception as error:
            state, _ = codes(error)
            rolled_back = state.startswith(("23", "40", "P0", "XA1")) and state != "40003"
            failure = self._work.diagnose(self.name, error)
            raise failure.outcome("aborted" if rolled_back else "unknown") from error
        self._state = "idle"

    async def end(self, verdict: str, trusted: bool) -> bool:
        """Applies the verdict and reports whether it could. If not, the cluster does.

        The connection is reused only when it is known to be outside any transaction.
        """
        connection, done = self.connection, False
        connection.watch.open = False
        if connection.watch.busy:  # a task or a thread has outlived the function
            self.alarm.ring()
        self.alarm.disarm()
        alarm = Alarm(connection, time.monotonic() + FINISH_TIMEOUT)
        try:
            if not connection.interrupted:
                await self._apply(verdict)
                await connection.restore()
                done = True
        except Exception:
            pass
        finally:
            if not done:
                alarm.ring()
            alarm.disarm()
            await connection.release(done and trusted and not connection.interrupted)
        return done

    async def _apply(self, verdict: str) -> None:
        execute, verb = self.connection.execute, "COMMIT" if verdict == "commit" else "ROLLBACK"
        if self._state == "idle" or (self._state == "prepared" and verdict == "wait"):
            return
        if self._state == "active" and not self._mysql:
            await execute(verb)
            return
        if self._state == "active":
            with contextlib.suppress(Exception):  # after a deadlock, when the rollback still works
                await execute("XA END " + self._id)
        try:
            await execute(f"XA {verb} {self._id}" if self._mysql else f"{verb} PREPARED {self._id}")
        except Exception as error:
            self._work.unfinished = True  # the cluster may be in the middle of finishing it
            if self._state != "prepared" or codes(error)[1] not in _GONE:
                raise
