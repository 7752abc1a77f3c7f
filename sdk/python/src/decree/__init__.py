"""Decree's Python SDK.

A call that returns has committed. `Aborted` means that it has not and never will, and `Unknown`
that it may have. After any other `Error`, nothing has changed.
"""

from . import ops, workflow
from ._carry import RECEIPT_HEADER, TRANSACTION_HEADER
from .client import AsyncClient, Client
from .errors import (
    Aborted,
    AlreadyCommitted,
    CheckFailed,
    Conflict,
    Denied,
    Error,
    Full,
    Invalid,
    NameReused,
    NoReceipt,
    NotFound,
    OutcomeError,
    Refused,
    SnapshotTooOld,
    Unavailable,
    Unknown,
    WrongResource,
    WrongState,
)
from .outbox import Event, Outbox
from .results import Page, Prepared, Read, Reserved, Result, RunState, Saga
from .threaded import InThread, Threaded
from .transaction import AsyncTransaction, Transaction
from .tx import AsyncTx, Tx
from .unit import AsyncUnit, Unit
from .view import AsyncView, View

__all__ = [
    "RECEIPT_HEADER",
    "TRANSACTION_HEADER",
    "Aborted",
    "AlreadyCommitted",
    "AsyncClient",
    "AsyncTransaction",
    "AsyncTx",
    "AsyncUnit",
    "AsyncView",
    "CheckFailed",
    "Client",
    "Conflict",
    "Denied",
    "Error",
    "Event",
    "Full",
    "InThread",
    "Invalid",
    "NameReused",
    "NoReceipt",
    "NotFound",
    "Outbox",
    "OutcomeError",
    "Page",
    "Prepared",
    "Read",
    "Refused",
    "Reserved",
    "Result",
    "RunState",
    "Saga",
    "SnapshotTooOld",
    "Threaded",
    "Transaction",
    "Tx",
    "Unavailable",
    "Unit",
    "Unknown",
    "View",
    "WrongResource",
    "WrongState",
    "ops",
    "workflow",
]
