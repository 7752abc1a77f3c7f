import asyncio
import hashlib
import json
from datetime import timedelta

import pytest

import decree
from decree import workflow
from decree.workflow import Policy, testing


def fail(error):
    def step():
        raise error

    return step


def start(fn, *others, input=None):
    main = workflow.define("main")(fn)
    env = testing.Env(main, *others)
    return env, env.start(main, "run", input)


def kinds(run):
    return [event["kind"] for event in run.history()["events"]]


@workflow.define("order")
def order(w, amount):
    w.step("reserve", lambda: None, undo=lambda: None)
    paid = w.atomic("pay", lambda unit: amount, undo=lambda unit: None)
    if w.wait_for("approved", timedelta(days=2)) == "no":
        raise workflow.Failure("declined")
    return paid


def test_an_atomic_step_and_its_undo_happen_once_whenever_the_worker_crashes():
    crashes = 0
    for env in testing.with_crashes(order):
        crashes += 1
        env.replace("pay", lambda: 1)
        env.replace_undo("pay", lambda: None)
        run = env.start(order, "run", 1)
        with pytest.raises(decree.Aborted, match="approved: no signal came in time"):
            run.result()
        assert list(dict.fromkeys(env.calls)) == ["reserve", "pay", "undo pay", "undo reserve"]
        assert env.calls.count("pay") == env.calls.count("undo pay") == 1
        assert env.now.day == 3
    assert crashes == 5


def test_a_history_replays_and_other_code_diverges(tmp_path):
    env = testing.Env(order)
    env.replace("pay", lambda: 2**63 - 1)
    run = env.start(order, "run", 1)
    run.signal("approved", "yes")
    assert run.result() == 2**63 - 1
    (file := tmp_path / "history.json").write_text(json.dumps(run.history()))
    testing.replay(file, order)
    with pytest.raises(AssertionError, match='has the step "reserve", and the code has the sleep "nap"'):
        testing.replay(file, workflow.Workflow("order", lambda w, _: w.sleep("nap", 1)))


def test_keys_are_those_of_the_other_sdks():
    def digest(*parts):
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]

    def main(w, _):
        for _ in range(2):
            w.step("s", lambda: seen.append(workflow.attempt().key), undo=undo)
        raise workflow.Failure("no")

    def undo():
        seen.append((workflow.attempt().key, workflow.attempt().undone_key))

    seen, one, two = [], digest("1", "0", "s", "1"), digest("1", "0", "s", "2")
    start(main)
    assert seen == [one, two, (digest(two), two), (digest(one), one)]


def test_a_step_is_retried_with_its_progress_until_its_tries_are_used_up():
    def step():
        seen.append(workflow.attempt().progress)
        workflow.attempt().heartbeat(workflow.attempt().number)
        raise OSError("down")

    def main(w, _):
        try:
            w.step("s", step, policy=Policy(attempts=3))
        except workflow.StepFailed as error:
            return [str(error), *error.causes]

    seen = []
    assert start(main)[1].result() == ["s: down", "down"]
    assert seen == [None, 1, 2]


def test_a_refused_undo_parks_until_it_is_resolved():
    no = fail(decree.Refused("no"))
    env, run = start(lambda w, _: w.step("s", no, undo=no))
    assert (run.settle().state, env.calls) == ("stuck", ["s", "undo s"])
    run.resolve()
    assert run.settle().state == "compensated"


@pytest.mark.parametrize(
    ("main", "why"),
    [
        (lambda w, _: {}["missing"], "KeyError"),
        (lambda w, _: w.step("s", lambda: (1, 2)), "would change in JSON"),
        (lambda w, _: w.step("s", lambda: w.sleep("t", 1)), "outside of its function"),
        (lambda w, _: w.step("", print), "is empty"),
        (lambda w, _: [w.no_return(), fail(workflow.Failure("late"))()], "past its point of no return"),
    ],
)
def test_a_mistake_parks_the_run(main, why):
    state = start(main)[1].settle()
    assert state.state == "stuck"
    assert why in state.error


def test_a_cancel_is_the_way_out_of_a_bug():
    env, run = start(lambda w, _: [w.step("s", lambda: 1, undo=lambda: None), 1 / 0])
    run.cancel("enough")
    assert (run.settle().reason, env.calls) == ("it was cancelled: enough", ["s", "undo s"])


def test_the_loser_of_a_race_is_undone_and_gives_its_signal_back():
    def slow(w):
        w.wait_for("card")
        w.step("book", lambda: None, undo=lambda: None)

    def main(w, _):
        return [w.first(w.go(slow), w.go(lambda w: w.sleep("deadline", 60))), w.wait_for("card")]

    env, run = start(main)
    env.hang("book")
    run.signal("card", 7)
    assert run.result() == [1, 7]
    assert env.calls == ["undo book"]


def test_a_cancel_reaches_a_child():
    child = workflow.Workflow("child", lambda w, _: [w.step("c", list, undo=list), w.wait_for("never")])
    env, run = start(lambda w, _: w.child("kid", child, None), child)
    run.cancel("stop")
    assert (run.settle().state, env.calls) == ("compensated", ["c", "undo c"])


def test_continue_keeps_the_status_and_the_signals():
    def main(w, month):
        if month == 2:
            return w.wait_for("note")
        w.sleep("month", timedelta(days=30))
        w.set_status(month)
        raise workflow.Continue(month + 1)

    _, run = start(main, input=0)
    run.signal("note", "kept")
    assert (run.result(), run.show().status, run.show().generation) == ("kept", 1, 2)
    assert kinds(run) == ["started", "published", "signal", "await", "completed"]


def test_a_version_and_recorded_values_outlast_a_deploy():
    def new(w, _):
        return [w.version("change", 0, 1), w.now().year, w.wait_for("go")]

    env, old = start(lambda w, _: [w.now().year, w.wait_for("go")])
    env.deploy(changed := workflow.Workflow("main", new))
    env.advance(timedelta(days=400))
    fresh = env.start(changed, "fresh", None)
    old.signal("go")
    fresh.signal("go")
    assert (old.result(), fresh.result()) == ([0, 2030, None], [1, 2031, None])


def test_an_async_step_is_cancelled_at_its_time_out():
    async def main(w, _):
        await w.step("s", lambda: asyncio.Event().wait(), policy=Policy(attempts=1, timeout=0.05))

    with pytest.raises(decree.Aborted, match="passed its time-out"):
        start(main)[1].result()


def test_an_async_function_may_await_only_its_context():
    async def main(w, _):
        await asyncio.sleep(0)

    assert "event loop" in start(main)[1].settle().error
