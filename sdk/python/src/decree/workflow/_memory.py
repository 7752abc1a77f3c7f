"""A shard's runs in memory, for the test kit. It knows neither keys nor most limits."""

import copy
from dataclasses import dataclass, field

from .._wire import Json
from ..errors import Aborted, NameReused, NotFound, WrongState
from ..results import Result
from ._events import Event


@dataclass
class Stored:
    info: Json
    events: list[Event]
    messages: list[Event] = field(default_factory=list)
    accepted: int = 0
    fence: int = 0
    """0 while no worker holds it."""
    deferred_cancel: str = ""

    @property
    def ended(self) -> bool:
        return self.info["state"] in ("completed", "compensated")

    @property
    def parked(self) -> bool:
        return self.info["state"] in ("stuck", "diverged")

    @property
    def unheard_cancel(self) -> bool:
        return bool(self.info["cancel"]) and all(e.kind != "cancel" for e in self.events)

    def wake(self) -> None:
        if not self.ended:
            state = "compensating" if self.info["reason"] else "running"
            self.info.update(state=state, queued=not self.fence, wake_ms=0)

    def history(self) -> Json:
        info = copy.deepcopy(self.info) | {"events": len(self.events)}
        return {"workflow": info, "events": [e.write() for e in self.events], "next_page": 0}


class Memory:
    def __init__(self, now: int) -> None:
        self.now = now
        self.runs: dict[str, Stored] = {}
        self._fences = 0

    def claim(self, types: set[str]) -> Json | None:
        for run in self.runs.values():
            if run.info["queued"] and run.info["type"] in types:
                self._fences += 1
                run.fence, run.info["queued"] = self._fences, False
                counts = {"accepted": run.accepted, "received": len(run.messages)}
                return run.history() | counts | {"fence": run.fence}
        return None

    def news(self, lease: Json) -> Json | None:
        run = self.runs[lease["name"]]
        if run.fence != lease["fence"]:
            return {"lost": True}
        messages = [event.write() for event in run.messages[lease["received"] :]]
        if not messages and (lease["cancelled"] or not run.info["cancel"]):
            return None
        return {"messages": messages, "skipped": lease["received"], "cancel": run.info["cancel"]}

    def apply(self, operation: Json) -> None:
        name = operation["name"]
        if "start" in operation:
            self._start(name, operation["start"])
            return
        if (run := self.runs.get(name)) is None:
            raise NotFound(f"there is no run {name!r}")
        if "record" in operation:
            self._record(run, operation["record"])
        elif "cancel" in operation:
            self._cancel(run, **operation["cancel"])
        elif not run.ended and operation["report"]["generation"] == run.info["generation"]:
            self.send(run, Event.read(operation["report"]["event"]))

    def send(self, run: Stored, message: Event) -> None:
        if run.ended:
            raise WrongState(f"the run is {run.info['state']}")
        message.at_ms = self.now
        run.messages.append(message)
        if not run.parked or message.kind in ("retry", "resolved"):
            run.wake()

    def _start(self, name: str, start: Json) -> None:
        if earlier := self.runs.get(name):
            if earlier.info["start"] != start:
                raise NameReused(f"the name {name!r} belongs to another run")
            return
        info = {
            "name": name,
            "type": start["type"],
            "id": str(len(self.runs) + 1),
            "state": "running",
            "queued": True,
            "start": start,
            "parent": start.get("parent"),
            "labels": start.get("labels", {}),
            "started_ms": self.now,
            **dict.fromkeys(("generation", "wake_ms"), 0),
            **dict.fromkeys(("step", "error", "cancel", "reason", "result", "status"), ""),
            "cannot_cancel": False,
        }
        self.runs[name] = Stored(info, [Event("started", value=start["input"], at_ms=self.now)])

    def _cancel(self, run: Stored, reason: str, if_possible: bool = False) -> None:
        reason = reason or "no reason was given"
        if run.info["state"] == "completed" or run.info["cannot_cancel"]:
            if not if_possible:
                raise WrongState("the run has completed, or has passed its point of no return")
            run.deferred_cancel = reason
        elif not run.info["cancel"] and not run.info["reason"]:
            run.info["cancel"] = reason
            run.wake()

    def _record(self, run: Stored, record: Json) -> None:
        info, events = run.info, [Event.read(event) for event in record["events"]]
        if record["fence"] != run.fence or (events and record["position"] != len(run.events)):
            raise Aborted(Result("aborted", cause="fenced", reason="the worker has lost the run"))
        then = record.get("then", "keep")
        info.update({key: record.get(key, "") for key in ("step", "awaited_signal", "error")})
        run.accepted = max(run.accepted, record["accepted"])
        if events and events[0].kind == "started":
            run.events, then = [], "release"
            info.update(generation=info["generation"] + 1, cannot_cancel=False)
            info["cancel"] = run.deferred_cancel
        run.events += events
        for event in events:
            if event.kind == "published":
                info["status"] = event.value
            elif event.kind == "no_return":
                info["cannot_cancel"] = True
            elif event.kind == "compensating":
                info.update(state=event.kind, reason=event.error)
            elif event.kind in ("completed", "compensated"):
                info.update(state=event.kind, result=event.value)
        if then == "keep" and not run.ended:
            return
        run.fence = 0
        if then in ("stuck", "diverged"):
            info["state"] = then
        elif then == "release" or run.unheard_cancel or run.accepted < len(run.messages):
            run.wake()
        else:
            info["wake_ms"] = record.get("wake_ms", 0)
