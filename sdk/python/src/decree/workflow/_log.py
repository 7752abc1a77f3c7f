"""Reads and writes one run's history under a lease."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar

from .._failure import permanent
from .._loop import backoff
from .._wire import Json, line
from ..errors import Denied, Error, Invalid, NotFound, OutcomeError
from ._events import Event
from ._run import Run, logger
from ._try import Outcome, Try

T = TypeVar("T")

# A history may end anywhere, so one turn's events can take several records.
_RECORD_BYTES, _RECORD_EVENTS = 1 << 20, 1024


class Host(Protocol):
    """A cluster, or what stands for one in a test."""

    def call(self, flight: Try) -> Outcome: ...
    def commit(self, operations: list[Json], timeout: float | None = None) -> None: ...
    def history(self, name: str, page: int) -> Json: ...
    def news(self, lease: Json, wait: float) -> Future[Json | None]: ...
    def finish(self, transaction: str) -> None: ...


class Lost(Exception):
    """The worker no longer holds the run, or has to let go of it."""


def unloggable(error: BaseException) -> bool:
    """Whether the cluster refuses the record itself, whoever sends it."""
    return isinstance(error, Invalid) or permanent(error)


class Log:
    def __init__(self, host: Host, run: Run, fence: object, lost: threading.Event) -> None:
        self._host, self._run, self._fence, self._lost = host, run, fence, lost
        self._position: int = run.info["events"]
        self.cancels: list[Json] = []
        """For children. They go with the next flush."""
        self.idle_since = time.monotonic()

    def insist(self, call: Callable[[], T]) -> T:
        """Makes a call until it is answered for good."""
        for tries in itertools.count():
            if self._lost.is_set():
                break
            try:
                return call()
            except Error as error:
                fenced = isinstance(error, OutcomeError) and error.result.cause == "fenced"
                if fenced or unloggable(error) or isinstance(error, Denied | NotFound):
                    raise
                if tries == 3:
                    logger.warning("the run %r waits: %s", self._run.info["name"], error)
            self._lost.wait(backoff(0.02, 2, tries, 0.2))
        raise Lost

    def finish(self, transaction: str) -> None:
        """Waits until the databases show a transaction. The next step would not find its rows."""
        if transaction:
            self.insist(lambda: self._host.finish(transaction))

    def load(self, task: Json) -> list[Event]:
        info, events, page = self._run.info, task.pop("events"), task.get("next_page", 0)
        while len(events) < self._position:
            history = self.insist(lambda: self._host.history(info["name"], page))  # noqa: B023
            if any(history["workflow"][key] != info[key] for key in ("id", "generation", "events")):
                raise Lost
            events, page = events + history["events"], history["next_page"]
        return [Event.read(event) for event in events]

    def record(self, stands: Json, count: int) -> list[Json]:
        """Puts the first unlogged events into a record, and adds what commits beside them."""
        entries = self._run.unlogged[:count]
        record = stands | {
            "fence": self._fence,
            "position": self._position,
            "error": line(stands.get("error", "")),
            "events": [entry.event.write() for entry in entries],
            "accepted": entries[-1].accepted if entries else 0,
        }
        beside = [entry.beside for entry in entries if entry.beside]
        return [{"name": self._run.info["name"], "record": record}, *beside]

    def logged(self, count: int) -> None:
        del self._run.unlogged[:count]
        self._position, self.idle_since = self._position + count, time.monotonic()

    def _fitting(self) -> int:
        """The start of a new history is not split."""
        entries, size = self._run.unlogged, 0
        for count, entry in enumerate(entries):
            full = size >= _RECORD_BYTES or count == _RECORD_EVENTS
            if full and entries[0].event.kind != "started":
                return count
            size += entry.event.size + len(str(entry.beside or "").encode())
        return len(entries)

    def flush(self, stands: Json) -> None:
        """Logs all that is unlogged, and then does with the run as `stands` says."""
        last = False
        while not last:
            count = self._fitting()
            last = count == len(self._run.unlogged)
            operations = self.record(stands if last else stands | {"then": "keep"}, count)
            if last:
                operations, self.cancels = operations + self.cancels, []
            # If a send whose answer was lost has committed, the next is fenced, and a replay goes on.
            self.insist(lambda: self._host.commit(operations))  # noqa: B023
            self.logged(count)
