"""A step's settings, and one try of it."""

import contextvars
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._wire import loads
from ..errors import Invalid, WrongState
from ._events import MAX_STATUS_BYTES, encode


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How a step and its undo are tried. Times are in seconds."""

    attempts: int | None = None
    """There is no limit by default. A try that a crash cuts short does not count."""
    undo_attempts: int = 20
    backoff: float = 0.1
    """It doubles after each failure. Chance takes up to a fifth off."""
    max_backoff: float | None = None
    """A minute by default."""
    timeout: float | None = None
    """For each try: a minute by default, 10 s for an atomic step, and none with heartbeats."""
    heartbeat_timeout: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise Invalid(f"a step's {name} must be a number above 0, not {value!r:.40}")


@dataclass(frozen=True)
class _Action:
    fn: Callable[..., Any]
    atomic: bool
    asynchronous: bool


@dataclass(frozen=True)
class _Step:
    name: str
    action: _Action | None
    undo: _Action | None
    policy: Policy


class _Parking(Exception):
    """A try's error that parks its run."""


class Attempt:
    """One try of a step or an undo."""

    def __init__(
        self, key: str, undone_key: str, number: int, progress: str, beat: Callable[[str], None]
    ) -> None:
        self.key = key
        """An idempotency key for outside services: the same for each try, on any worker."""
        self.undone_key = undone_key
        """In an undo, the key of its step."""
        self.number = number
        """Counted from 1."""
        self.progress: Any = loads(progress)
        """What was last logged of an earlier try's heartbeats, or None."""
        self.cancelled = threading.Event()
        """Set when the try should end. An async step is cancelled too."""
        self._beat, self._why = beat, ""
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []

    def heartbeat(self, progress: object = None) -> None:
        """Says that a long step is alive. It raises `TimeoutError` if the try should end."""
        try:
            self._beat(encode("progress", progress, MAX_STATUS_BYTES))
        except Invalid as error:
            raise _Parking(str(error)) from None
        if self.cancelled.is_set():
            raise TimeoutError(self._why)

    def _cancel(self, why: str) -> None:
        with self._lock:
            if self.cancelled.is_set():
                return
            self._why = why
            self.cancelled.set()
        for callback in self._callbacks:
            callback()

    def _on_cancel(self, callback: Callable[[], object]) -> None:
        with self._lock:
            if not self.cancelled.is_set():
                self._callbacks.append(callback)
                return
        callback()


_current: contextvars.ContextVar[Attempt] = contextvars.ContextVar("decree_attempt")


def attempt() -> Attempt:
    """Returns the try of the step or the undo that calls it."""
    if (current := _current.get(None)) is None:
        raise WrongState("this is not a step or an undo")
    return current
