"""What a function's calls write to its history, from its start to its end."""

import json
from collections.abc import Callable

from .._failure import describe
from .._wire import Json, clip, line
from ..errors import Invalid
from ._branch import Branch, Fault, check_text
from ._coroutine import Unwind
from ._events import MAX_TEXT_BYTES, MAX_VALUE_BYTES, Event, encode
from ._run import KEPT_STATUS, Entry, Run, Undo
from .errors import Cancelled, Continue, _causes_of
from .step import _Step

Body = Callable[[Branch, str], str]

_MAX_KEPT_SIGNALS, _MAX_KEPT_BYTES = 5000, 4 << 20  # a new history's start has to fit one record
_UNIQUE = 12


def loggable(what: str, value: object, limit: int = MAX_VALUE_BYTES) -> str:
    try:
        return encode(what, value, limit)
    except Invalid as error:
        raise Fault(str(error)) from None


def replay(run: Run, body: Body, history: list[Event], cancel: str = "") -> None:
    run.replay(history, cancel, lambda input: Branch(run, None, lambda b: _main(b, body, input)))


def _main(b: Branch, body: Body, input: str) -> None:
    run, result, again = b.run, "", None

    def call() -> None:
        nonlocal result, again
        try:
            result = body(b, input)
        except Continue as continuation:
            again = loggable("input", continuation.input)

    error = b.join(None if run.take_cancel() else b.guard(call))
    if run.cancelled:
        error = Cancelled("", "it was cancelled: " + run.reason)
    if error is not None and run.no_return:
        raise Fault(f"it has failed past its point of no return: {describe(error)}")
    if error is not None:
        event = Event("compensating", error=line(describe(error)), causes=_causes_of(error))
        failed = b.emit(Entry(event))
        b.undo(lambda _: True)
        _finish(b, Event("compensated", error=failed.error, causes=failed.causes))
    elif again is not None:
        _restart(b, again)
    else:
        _finish(b, Event("completed", value=result))


def _finish(b: Branch, end: Event) -> None:
    b.enter()
    report: Json | None = None
    if parent := b.run.info.get("parent"):
        told = Event("done", op=parent["op"], value=end.value, error=end.error, causes=end.causes)
        if end.kind == "compensated":
            told.kind, told.failure = "failed", "refused"
        fields = {"id": parent["id"], "generation": parent["generation"], "event": told.write()}
        report = {"name": parent["name"], "report": fields}
    b.emit(Entry(end, report))
    b.run.over = True


def _restart(b: Branch, input: str) -> None:
    """Replaces the history. The signals that the function has not awaited go with it."""
    run = b.run
    if run.history:
        b.diverge(f"the history has {run.history[0]}, and the code begins afresh")
    dropped = [entry.event for entry in run.unlogged]
    time_up = max((e.until_ms for e in dropped if e.kind in ("done", "failed")), default=0)
    statuses = [Event("published", KEPT_STATUS, value=e.value) for e in dropped if e.kind == "published"]
    signals = sorted((s for kept in run.signals.values() for s in kept), key=lambda s: s.number)
    size = sum(signal.event.size for signal in signals)
    if len(signals) > _MAX_KEPT_SIGNALS or size > _MAX_KEPT_BYTES:
        raise Fault(
            f"it has {len(signals)} signals of {size} bytes that it has not awaited; "
            f"Continue keeps at most {_MAX_KEPT_SIGNALS}, and {_MAX_KEPT_BYTES >> 20} MiB"
        )
    run.unlogged, run.over = [], True
    started = Event("started", value=input, until_ms=time_up)
    for event in (started, *statuses[-1:], *(signal.event for signal in signals)):
        run.add(Entry(event))


def _owe(b: Branch, step: _Step, key: str) -> None:
    if step.undo:
        b.run.undos.append(Undo(step, key, b))


def step(b: Branch, step: _Step) -> str:
    atomic = step.action is not None and step.action.atomic
    op = b.begin(Entry(Event("atomic" if atomic else "step", step.name), lazy=atomic or not step.undo))
    op.step, op.key = step, b.run.next_key(step.name)
    if not atomic:
        _owe(b, step, op.key)  # it may take effect however it ends
    value = b.wait(op)
    if atomic:
        _owe(b, step, op.key)
    return value


def child(b: Branch, step: _Step, type: str, input: str) -> str:
    """Starts a run in the transaction that logs that, and waits for its end."""
    b.enter()
    check_text("name of a step", step.name)
    run, info = b.run, b.run.info
    key = run.next_key(step.name)
    name = f"{clip(info['name'] + '/' + step.name, MAX_TEXT_BYTES - _UNIQUE - 1)}-{key[:_UNIQUE]}"
    parent = {"name": info["name"], "id": info["id"], "generation": info.get("generation", 0)}
    start = {"type": type, "input": input, "labels": info.get("labels", {})}
    beside = {"name": name, "start": start | {"parent": parent | {"op": run.length}}}
    event = Event("child", step.name, value=json.dumps(name, ensure_ascii=False))
    value = b.wait(b.begin(Entry(event, beside)))
    _owe(b, step, key)
    return value


def record(b: Branch, name: str, compute: Callable[[], object]) -> str:
    b.enter()
    check_text("name of a recorded value", name)
    run, event = b.run, Event("recorded", name)
    if not run.history:
        run.current = None  # a replay skips this code, so it must leave the run alone
        try:
            event.value = loggable(f"value {name!r}", compute())
        except BaseException as error:
            if not run.cancelled:
                raise Fault(b.explain(error)) from None
            event.error = line(b.explain(error))  # a cancelled run goes on from it
        finally:
            run.current = b
        if run.closing:
            raise Unwind
    if (event := b.emit(Entry(event))).error:
        raise Fault(event.error)
    return event.value


def version(b: Branch, change: str, oldest: int, newest: int) -> int:
    b.enter()
    check_text("name of a change", change)
    if oldest > newest:
        raise Fault(f"the oldest version of {change!r} is above its newest")
    run = b.run
    if change in run.versions:
        chosen = run.versions[change]
    elif run.next_is("version", change):
        chosen = int(run.take().value)
    elif run.history or oldest == newest:  # nothing is logged, so that the call can go in the end
        chosen = oldest
    else:
        chosen = newest
        b.emit(Entry(Event("version", change, value=str(newest))))
    run.versions[change] = chosen
    if not oldest <= chosen <= newest:
        b.diverge(
            f'the history has version {chosen} of "{change}", '
            f"and the code has those from {oldest} to {newest}"
        )
    return chosen


def no_return(b: Branch) -> None:
    b.enter()
    if b.parent:
        raise Fault("the point of no return belongs in the workflow's own function, not in a branch")
    if b.cancelled:
        raise b.refuse()
    if not b.run.no_return:
        b.emit(Entry(Event("no_return")))
        b.run.no_return = True
