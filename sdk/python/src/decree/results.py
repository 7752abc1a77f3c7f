"""What the cluster answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["committed", "aborted", "unknown"]


@dataclass(frozen=True)
class Read:
    """A key as a request found it."""

    key: str
    found: bool = False
    value: bytes = b""
    version: str = ""
    """For `ops.check_version`. It is empty if the request itself wrote the key."""
    operation: int = 0
    """The get or scan that read it, counted from 1."""

    @property
    def text(self) -> str:
        return self.value.decode()

    @property
    def number(self) -> int:
        """The value as `ops.add` stores it. A missing key counts as 0."""
        return int(self.value) if self.found else 0


@dataclass(frozen=True)
class Page:
    """What one scan returned. Unless `next` is empty, more keys follow it."""

    operation: int
    version: str
    next: str


@dataclass(frozen=True)
class LatestAttempt:
    """A transaction that is open under a free name, or else the last that aborted."""

    transaction: str
    open: bool
    cause: str
    reason: str


@dataclass(frozen=True)
class Result:
    """A request's outcome, and what it read. The fields are those of the API's answer."""

    outcome: Outcome
    name: str = ""
    cause: str = "none"
    reason: str = ""
    operation: int = 0
    replayed: bool = False
    """An earlier send decided the outcome. Only a name keeps that send's reads and response."""
    shards: tuple[str, ...] = ()
    reads: tuple[Read, ...] = ()
    pages: tuple[Page, ...] = ()
    reads_dropped: bool = False
    response: bytes = b""
    unfinished: str = ""
    """Set if a database may not show the commit yet. Pass it to `finish_transaction` to wait."""
    latest_attempt: LatestAttempt | None = None
    at: str = ""
    outdated: bool = False


@dataclass(frozen=True)
class Prepared:
    """What one process has staged. It commits only if the owner includes the receipt."""

    receipt: str
    reads: tuple[Read, ...] = ()
    pages: tuple[Page, ...] = ()


@dataclass(frozen=True)
class Reserved:
    """What a TCC service's Try gave. The result is its decoded reply."""

    receipt: str
    result: Any


@dataclass(frozen=True)
class SagaStep:
    name: str
    state: str
    tries: int = 0
    compensation_tries: int = 0
    result: Any = None
    error: str = ""
    resolved: bool = False


@dataclass(frozen=True)
class Saga:
    """How a saga stands."""

    name: str
    state: str
    id: str = ""
    step: str = ""
    failed_step: str = ""
    reason: str = ""
    error: str = ""
    replayed: bool = False
    awaited_signal: str = ""
    cannot_cancel: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    steps: tuple[SagaStep, ...] = ()

    @property
    def ended(self) -> bool:
        return self.state in ("completed", "compensated")


@dataclass(frozen=True)
class RunState:
    """How a workflow's run stands."""

    name: str
    type: str
    state: str
    id: str = ""
    result: Any = None
    status: Any = None
    step: str = ""
    awaited_signal: str = ""
    error: str = ""
    reason: str = ""
    cancel: str = ""
    cannot_cancel: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    wake_ms: int = 0
    worker: str = ""
    queued: bool = False
    generation: int = 0
    replayed: bool = False

    @property
    def ended(self) -> bool:
        return self.state in ("completed", "compensated")
