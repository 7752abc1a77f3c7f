"""What a call raises. Only `Unknown` means that something may have changed."""

from .results import Result


class Error(Exception):
    """The base of this package's errors."""


class OutcomeError(Error):
    """An outcome other than committed. A database driver's error behind it is its `__cause__`."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.outcome}: {self.result.reason}"


class Aborted(OutcomeError):
    """The request has not committed, and never will."""


class Unknown(OutcomeError):
    """The request may have committed, or may yet. Send it again under the same name."""


class CheckFailed(Aborted):
    """A check, a count of rows or an add's bounds did not hold, or an add met text or overflowed."""


class Conflict(Aborted):
    """Other transactions were in the way. It is worth trying again."""


class Full(Aborted):
    """A group has reached its quota, or most of its nodes are short of disk."""


class WrongResource(OutcomeError):
    """The cluster does not know the database, or could not finish this role's branches there.

    It is also an `Aborted`, or under a name, which it leaves free, an `Unknown`.
    """


class _AbortedWrongResource(WrongResource, Aborted):
    pass


class _UnknownWrongResource(WrongResource, Unknown):
    pass


class Invalid(Error, ValueError):
    """The request is malformed or past a limit."""


class Unavailable(Error):
    """No node took the request, or a node or the coordinator is full."""


class Denied(Error):
    """The token is missing or unknown, or its role is too low."""


class NameReused(Error):
    """The name belongs to another request."""


class NotFound(Error):
    """No run, saga or resource has the name."""


class SnapshotTooOld(Error):
    """The snapshot is past the cluster's snapshot-retention."""


class WrongState(Error):
    """The request is well formed, but does not fit what it is about as that stands."""


class AlreadyCommitted(Error):
    """A begin, a prepare or an abort came after the commit of that name or transaction."""


class NoReceipt(Error):
    """A service answered 2xx without a receipt, so its work is not part of the transaction."""


class Refused(Exception):
    """Raise it from a barrier's handler or a workflow's step to say no for good."""


_ABORTS: dict[str, type[Aborted]] = {
    **dict.fromkeys(("check_failed", "out_of_bounds", "not_a_number", "overflow"), CheckFailed),
    **dict.fromkeys(("conflict", "stale_read"), Conflict),
    "quota": Full,
    "wrong_resource": _AbortedWrongResource,
}


def error_of(result: Result, cause: BaseException | None = None) -> OutcomeError:
    """Returns the error for a result that is not committed."""
    error: OutcomeError
    if result.outcome == "aborted":
        error = _ABORTS.get(result.cause, Aborted)(result)
    else:
        error = (_UnknownWrongResource if result.cause == "wrong_resource" else Unknown)(result)
    if cause is not None:
        error.__cause__ = cause
    return error
