"""Why work cannot commit, and what that means for its name."""

from collections.abc import Iterator
from dataclasses import replace

from . import _routes
from ._link import Link
from ._wire import committed, line, result_of
from .errors import Aborted, OutcomeError, Unavailable, error_of
from .results import Outcome, Result


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OPERATION_CAUSES = _words("check_failed out_of_bounds not_a_number overflow too_large quota no_run")
# Errors by PostgreSQL's SQLSTATE or MySQL's number, or by a state's class, as in the Go SDK.
# No row, too many rows, a bad value, a constraint, a trigger's change, a view's check, RAISE.
_WORK_CLASSES = _words("02 21 22 23 27 44 P0")
# MySQL files these under general states.
_WORK_CODES = _words("1172 1265 1300 1366 1411 1525 1369 1644 3819")
# These have a class of the work, but come from the schema.
_SCHEMA_CODES = _words("2200H 167 22023 22P03 1052 1058 1136 1222")
# The other classes that the servers use themselves. The rest are from a RAISE or a SIGNAL.
_SERVER_CLASSES = _words(
    "00 01 03 07 08 09 0A 0B 0F 0K 0L 0N 0P 0Z 10 20 24 25 26 28 2B 2D 2E 2F 34 35 38 39 "
    "3B 3D 3F 40 42 53 54 55 57 58 70 72 F0 HV HY OP S1 SR XA XX"
)
_CONFLICT_CODES = _words("55P03 1205 3572 1614 1020")
_OUTAGE_CLASSES = _words("08 53 57 70")
_OUTAGE_CODES = _words("25P03 25P04 3024 25006 1290 1203 1226")
_POOLER_CODES = _words("26000 42P05")


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and those that it was raised from, as an ORM's is from its driver's."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        handled = error.__context__  # Django raises some again as another class, without "from"
        error = error.__cause__ or (
            handled if handled and error.args and handled.args == error.args else None
        )


def codes(error: BaseException | None) -> tuple[str, str]:
    """Returns the SQLSTATE, and MySQL's number or else the state. A client's error has neither."""
    for each in chain(error):
        if isinstance(state := getattr(each, "sqlstate", None), str) and state:
            number = each.args[0] if each.args else None
            return state, str(number) if isinstance(number, int) else state
    return "", ""


def describe(error: BaseException) -> str:
    return str(error) or type(error).__name__


class Failure(Exception):
    """Why a unit cannot commit."""

    def __init__(self, cause: str, reason: str, error: BaseException | None = None) -> None:
        self.cause, self.reason, self.error = cause, line(" ".join(reason.split())), error
        super().__init__(self.reason)

    @property
    def in_work(self) -> bool:
        """Whether it is the data's answer to the work, and so consumes a name.

        A name that is wrongly left free costs a retry. One that is wrongly consumed refuses good
        work for a day.
        """
        if self.cause != "refused":
            return self.cause in _OPERATION_CAUSES
        state, code = codes(self.error)
        if not state:  # a statement ended the transaction, so part of the work may have committed
            return True
        if "no partition of relation" in str(self.error):  # it has a violated check's state
            return False
        by_class = state[:2] in _WORK_CLASSES or state[:2] not in _SERVER_CLASSES
        return code in _WORK_CODES or (code not in _SCHEMA_CODES and by_class)

    def outcome(self, outcome: Outcome, name: str = "") -> OutcomeError:
        return error_of(Result(outcome, name, self.cause, self.reason), self.error)


def classify(resource: str, error: BaseException) -> Failure:
    reason = f"{resource}: {describe(error)}" if resource else describe(error)
    state, code = codes(error)
    if state[:2] == "40" or code in _CONFLICT_CODES:
        return Failure("conflict", reason, error)
    if not state or state[:2] in _OUTAGE_CLASSES or code in _OUTAGE_CODES:
        return Failure("unavailable", reason, error)
    if code in _POOLER_CODES:
        hint = "; behind PgBouncer, give psycopg prepare_threshold=None"
        return Failure("unavailable", reason + hint, error)
    return Failure("refused", reason, error)


def permanent(error: BaseException) -> bool:
    """Whether it is an abort that trying again would not change."""
    if not isinstance(error, Aborted) or error.result.cause == "quota":
        return False
    return Failure(error.result.cause, "", error.__cause__).in_work


async def report(link: Link, name: str, fingerprint: str, error: Exception, deadline: float) -> Result:
    """Ends work that failed before its commit was sent, with a `Failure` or an error of its own.

    Under a name it may have tripped over its own earlier commit, and only the cluster can say
    "aborted".
    """
    if not name:
        raise error.outcome("aborted") if isinstance(error, Failure) else error
    if isinstance(error, Failure) and error.in_work:
        request = {"name": name, "cause": error.cause, "reason": error.reason}
        try:
            answer = await link.call(_routes.ABORT, request | {"fingerprint": fingerprint}, deadline)
        except Unavailable:
            raise error.outcome("unknown", name) from error.error
        result = result_of(answer, name)
        if result.outcome == "committed":
            return replace(result, replayed=True)
        return committed(result, None if result.replayed else error.error)
    if earlier := await link.decided_meanwhile(name, fingerprint, deadline):
        return committed(earlier)
    raise error.outcome("unknown", name) if isinstance(error, Failure) else error
