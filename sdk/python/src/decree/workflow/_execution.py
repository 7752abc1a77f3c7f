"""Takes a run as far as it can go under one lease.

A step that has an undo begins only after its beginning is logged, and any step only after all that
the function has heard. The function may hear an event before that is logged: if logging it fails,
this execution ends, and has done nothing on it.
"""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from .._loop import after
from .._wire import Json, loads
from ..errors import Error, Unavailable
from ._calls import Body, replay
from ._events import Event
from ._log import Host, Log, Lost, unloggable
from ._run import Entry, Op, Run, logger
from ._try import GRACE, Message, Outcome, Try

LEASE = 2.0
# A run that waits stays in memory for a time that grows with its history, so that replays cost a
# bounded share of it. Times are in milliseconds.
_LINGER_PER_EVENT, _MIN_LINGER, _MAX_LINGER = 2, 30, 20_000
_SHORT_TIMER = 150
_LAZY_DELAY = 200  # how long a step runs before the run shows that
_NEWS_WAIT = 2.0
_WATCHED = "watched"  # marks the news that ends a wait for it


@dataclass
class _Survey:
    """What the operations under way need."""

    stands: Json = field(default_factory=lambda: {"step": "", "error": "", "wake_ms": 0})
    startable: list[Op] = field(default_factory=list)
    flying: bool = False
    listening: bool = False
    parked: bool = False


class Execution:
    def __init__(self, host: Host, body: Body, task: Json, now: Callable[[], int], linger: bool) -> None:
        self._host, self._body, self._task, self._now, self._linger = host, body, task, now, linger
        self._received = int(task.get("accepted", 0))
        self._run = Run(task["workflow"], now, self._received)
        self._cancel: str = task["workflow"].get("cancel", "")
        self._lost, self._leaving = threading.Event(), False
        self._log = Log(host, self._run, task["fence"], self._lost)
        self._mail = queue.SimpleQueue[Message | Json]()  # from tries, or else news
        self._backlog: list[Message | Json] = []
        self._inbox: deque[Event] = deque()  # fetched, and not heard yet
        self._watch: Future[Json | None] | None = None
        self._tries: list[Try] = []

    def lease(self) -> Json:
        """What to renew. Any thread may call this, `hear` and `leave`."""
        name, fence = self._run.info["name"], self._task["fence"]
        return {"name": name, "fence": fence, "received": self._received, "cancelled": bool(self._cancel)}

    def hear(self, news: Json) -> None:
        if news.get("lost"):
            self._lost.set()
            self._stop_working("the worker has lost the run")
        else:
            self._mail.put(news)

    def leave(self) -> None:
        """Ends the tries, and leaves the run to other workers."""
        self._stop_working("the worker is stopping")
        after(GRACE + 1, lambda: self.hear({"lost": True}))

    def _stop_working(self, why: str) -> None:
        self._leaving = True
        for flight in list(self._tries):
            flight.attempt._cancel(why)
        self._mail.put({})

    def drive(self) -> None:
        """Returns when the run has ended, sleeps, is parked or was given up."""
        try:
            self._load()
            while not self._turn():
                pass
        except (Error, Lost) as error:
            logger.debug("the worker gives the run %r up: %r", self._run.info["name"], error)
            self._give_up(error)
        finally:
            self._stop_working("the run has left this worker")
            self._run.close()
            if self._watch:
                self._watch.cancel()

    def _load(self) -> None:
        events = self._log.load(self._task)

        def fetch() -> None:
            if (news := self._host.news(self.lease(), 0).result()) is None:
                raise Unavailable("the shard's leader has yet to catch up")
            self._learn(news)

        # An operator may have resolved the very step that is next.
        while self._received < int(self._task.get("received", 0)):
            self._log.insist(fetch)
        if events[-1].kind in ("done", "started"):  # only these share their record with SQL
            self._log.finish(self._task.get("transaction", ""))
        if self._lost.is_set():
            raise Lost
        replay(self._run, self._body, events, self._cancel)
        self._log.idle_since = time.monotonic()

    def _turn(self) -> bool:
        """Does what can be done now, or waits for something to happen. It reports the end."""
        run, log = self._run, self._log
        self._absorb()
        survey = self._survey()
        if run.halt:
            self._park(*run.halt)
            return True
        if run.over:
            log.flush({"then": "release"})
            return True
        if self._take():
            return False
        if (wake := self._plan(survey)) is None:
            log.flush(survey.stands)
            return True
        shows = run.unlogged and self._now() >= run.unlogged[0].event.at_ms + _LAZY_DELAY
        if log.cancels or shows or not all(entry.lazy for entry in run.unlogged):
            log.flush(survey.stands)
        for op in survey.startable:
            self._start(op)
        if self._backlog:  # what is left there: an atomic try that wants to commit
            message = self._backlog.pop(0)
            assert isinstance(message, Message)
            self._commit(message)
        else:
            self._wait(wake, survey.listening)
        return False

    def _absorb(self) -> None:
        """Has the function hear all that is due."""
        run = self._run
        while not run.halt and not run.over:
            if self._cancel and not run.cancelled:
                if run.no_return:
                    raise Lost("a cancel has come before its point of no return was logged")
                run.hear(Event("cancel", error=self._cancel))
            elif event := self._due():
                run.hear(event)
            elif self._inbox:
                self._accept()
            else:
                return

    def _due(self) -> Event | None:
        """Returns the end of an operation that needs nothing more, and interrupts what is to be."""
        # A signal is in time if it was sent in time, however long no worker has looked.
        through = min(self._now(), self._inbox[0].at_ms) if self._inbox else self._now()
        first: Op | None = None
        for op in self._run.ops.values():
            if not op.interrupted:
                if not op.step and 0 < op.until <= through and (not first or op.until < first.until):
                    first = op
            elif op.began.kind == "child":
                self._cancel_child(op)
            elif op.flight and not op.flight.hangs:
                op.flight.attempt._cancel("the run or its branch was cancelled")
            elif not any(map(op.resolved_by, self._inbox)):  # or it may have to be undone
                why = "it was cancelled"
                return Event("failed", op=op.number, failure="cancelled", error=why, tries=op.tries)
        if first is None:
            return None
        event = Event("done", op=first.number, until_ms=first.until)
        if first.began.kind == "await":
            event.kind, event.failure, event.error = "failed", "timed_out", "no signal came in time"
        return event

    def _cancel_child(self, op: Op) -> None:
        """The operation waits on: the child has steps to undo, or may be past its point of no return."""
        if not op.told:
            op.told, cancel = True, {"reason": "its parent has cancelled it", "if_possible": True}
            self._log.cancels.append({"name": loads(op.began.value), "cancel": cancel})

    def _accept(self) -> None:
        run, event = self._run, self._inbox.popleft()
        if event.kind == "signal":
            self._log.finish(event.transaction)
        event.transaction, run.unmatched = "", ""
        run.accepted += 1
        op = run.ops.get(event.op)
        if event.kind in ("done", "failed") and (op is None or op.began.kind != "child"):
            event = Event("retry")  # no replay could make sense of it
        run.hear(event)
        if run.unmatched:
            run.stop(run.unmatched)

    def _survey(self) -> _Survey:
        run, now, survey = self._run, self._now(), _Survey()
        stands = survey.stands
        for op in run.ops.values():
            worse = (op.parked and not survey.parked) or (op.last_error and not stands["error"])
            if worse or not stands["step"]:
                stands["step"], stands["error"] = op.began.name, op.last_error
            if op.began.kind == "await":
                stands.setdefault("awaited_signal", op.began.name)
            survey.listening |= op.began.kind in ("await", "child")
            if op.flight:
                survey.flying |= not op.flight.hangs
            elif op.parked:
                survey.parked = True
            elif op.step and op.until <= now and not self._leaving:
                survey.startable.append(op)
                if op.began.kind != "undo" and op.tries and (why := run.over_limit()):
                    run.stop(why)
            elif op.until:
                stands["wake_ms"] = min(stands["wake_ms"] or op.until, op.until)
        return survey

    def _plan(self, survey: _Survey) -> int | None:
        """Says when to look again, or 0. With None, the survey's record gives the run up."""
        run, stands, now = self._run, survey.stands, self._now()
        wake: int = stands["wake_ms"]
        if survey.flying or survey.startable:
            return wake
        left = linger = min(run.length * _LINGER_PER_EVENT, _MAX_LINGER)
        if not run.unlogged:
            left -= int((time.monotonic() - self._log.idle_since) * 1000)
        if self._leaving:
            stands["then"] = "release"
        elif survey.parked:
            stands["then"] = "stuck"
        elif not run.ops:
            stands["then"], stands["error"] = "stuck", "its branches wait for each other"
        elif self._linger and wake and wake - now <= max(linger, _SHORT_TIMER):
            return wake
        elif self._linger and survey.listening and linger >= _MIN_LINGER and left > 0:
            return now + left + 1
        else:
            stands["then"] = "suspend"
        return None

    def _take(self) -> bool:
        """Handles one message, unless it is a request for a record. Those stay in the backlog."""
        while not self._mail.empty():
            self._backlog.append(self._mail.get())
        for index, message in enumerate(self._backlog):
            if isinstance(message, Message) and message.record and message.current:
                continue
            del self._backlog[index]
            if not isinstance(message, Message):
                self._learn(message)
            elif message.current and message.outcome:
                self._conclude(message.sender, message.outcome)
            elif message.current:
                self._hear_progress(message.sender.op, message.value)
            elif message.record:
                message.record.cancel()
            return True
        return False

    def _learn(self, news: Json) -> None:
        if news.get("lost"):
            self.hear(news)
        if _WATCHED in news:
            self._watch = None
        self._cancel = self._cancel or news.get("cancel", "")
        messages, skipped = news.get("messages", []), int(news.get("skipped", 0))
        if 0 <= (known := self._received - skipped) < len(messages):
            self._inbox.extend(map(Event.read, messages[known:]))
            self._received = skipped + len(messages)

    def _wait(self, wake: int, listening: bool) -> None:
        if listening and self._watch is None:
            self._watch = self._host.news(self.lease(), _NEWS_WAIT)
            self._watch.add_done_callback(self._watched)
        if self._run.unlogged:
            shown = self._run.unlogged[0].event.at_ms + _LAZY_DELAY
            wake = min(wake or shown, shown)
        with contextlib.suppress(queue.Empty):
            seconds = min(max(0, wake - self._now()) / 1000, 3600) if wake else None
            if not self._lost.is_set():
                self._backlog.append(self._mail.get(timeout=seconds))
        if self._lost.is_set():
            raise Lost

    def _watched(self, watch: Future[Json | None]) -> None:
        if watch.cancelled():
            return
        if watch.exception():  # the renewals bring the news meanwhile
            after(_NEWS_WAIT, lambda: self._mail.put({_WATCHED: True}))
        else:
            self._mail.put((watch.result() or {}) | {_WATCHED: True})

    def _start(self, op: Op) -> None:
        op.flight = flight = Try(op, self._mail.put)
        self._tries = [each for each in self._tries if not each.ended] + [flight]
        if self._leaving:
            op.flight = None
        else:
            flight.start(self._host.call)

    def _conclude(self, flight: Try, outcome: Outcome) -> None:
        """Gives the function the end of a try that has not committed its own record."""
        op = flight.op
        if outcome.kind == "hangs":
            flight.hangs = True
            return
        op.flight = None
        if outcome.kind == "done":
            self._run.hear(Event("done", op=op.number, value=outcome.value, tries=op.tries + 1))
        elif not self._leaving:  # or it is no fault of the step's
            self._hear_progress(op, flight.progress)
            # If an atomic try has committed after all, this event cannot be logged. If it is, that
            # try cannot commit any more.
            self._run.hear(flight.failure(self._run, outcome))

    def _hear_progress(self, op: Op, progress: str) -> None:
        if progress != op.progress and not self._run.over_limit():
            self._run.hear(Event("progress", op=op.number, value=progress))

    def _commit(self, message: Message) -> None:
        """Lets an atomic try log its result. Nothing else is logged until its outcome."""
        run, op, record = self._run, message.sender.op, message.record
        assert record is not None
        if op.interrupted or self._leaving or not record.set_running_or_notify_cancel():
            return  # the try is cancelled
        done = Event("done", op=op.number, value=message.value, tries=op.tries + 1, at_ms=self._now())
        count = len(run.unlogged)  # these are lazy, and so have nothing beside them
        operation = self._log.record({"step": op.began.name}, count)[0]
        operation["record"]["events"].append(done.write())
        operation["record"]["accepted"] = run.accepted
        record.set_result(operation)
        outcome = self._outcome_of(message.sender)
        if outcome.kind != "done":
            self._conclude(message.sender, outcome)
            return
        op.flight = None
        self._log.finish(outcome.unfinished)
        run.add(Entry(done))
        self._log.logged(count + 1)
        run.apply(done)
        run.advance()

    def _outcome_of(self, flight: Try) -> Outcome:
        """Waits for the end of a try. What else comes is left in the backlog."""
        while True:
            for index, message in enumerate(self._backlog):
                if isinstance(message, Message) and message.sender is flight and message.outcome:
                    del self._backlog[index]
                    return message.outcome
            self._backlog.append(self._mail.get())

    def _drain(self, why: str) -> None:
        """Ends the tries, so that none is still at work when the next worker undoes its step."""
        self._stop_working(why)
        for op in self._run.ops.values():
            if op.flight and not op.flight.hangs:
                self._outcome_of(op.flight)
            op.flight = None

    def _park(self, then: str, why: str) -> None:
        """Logs what the function has heard. Other code may do otherwise than it did after that."""
        run, stands = self._run, self._survey().stands | {"then": then, "error": why}
        self._drain(why)
        while run.unlogged and not run.unlogged[-1].heard:
            run.unlogged.pop()
        self._log.cancels = []
        logger.warning("the run %r is %s: %s", run.info["name"], then, why)
        self._log.flush(stands)

    def _give_up(self, error: Exception) -> None:
        """Spares the next worker the wait for the lease, if it can."""
        self._drain("the worker has given the run up")
        stands = {"then": "release"}
        if unloggable(error):
            stands = {"then": "stuck", "error": f"its events cannot be logged: {error}"}
        if not self._lost.is_set():
            with contextlib.suppress(Error):
                self._host.commit(self._log.record(stands, 0), LEASE)
