package workflow_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

const (
	step, done, failed     = api.WorkflowEvent_step, api.WorkflowEvent_done, api.WorkflowEvent_failed
	completed, compensated = api.WorkflowEvent_completed, api.WorkflowEvent_compensated

	release, suspend = api.WorkflowOperation_Record_release, api.WorkflowOperation_Record_suspend
	stuck, diverged  = api.WorkflowOperation_Record_stuck, api.WorkflowOperation_Record_diverged
)

func held(t *testing.T) (_ *rig, fence uint64) {
	t.Helper()
	r := newRig(t, 0)
	r.expect("ok", start("a"))
	return r, r.claim("a", "v1")
}

func TestANameHasOneRun(t *testing.T) {
	r, _ := held(t)
	r.expect("ok", startAt("a", "order", 2, nil))
	r.expect("check_failed", startAt("a", "refund", 3, nil))
	r.expect("no_run", signal("b", ""))
	r.expect("no_run", start("c"), signal("b", ""))
	r.expect("ok", start("b"), signal("b", ""))
	if r.stands("a", "running held"); r.get("a").GetId() != "id-1" || r.get("c") != nil {
		t.Errorf("the runs are %v and %v", r.get("a"), r.get("c"))
	}
}

func TestAShardAtLevel1RefusesRuns(t *testing.T) {
	r := &rig{Twin: fsmtest.New(t, shard.New, &wire.Plan{Quota: 1 << 20}), t: t}
	r.expect("unavailable", start("a"))
}

func TestAWorkerThatHasLostItsLeaseLogsAndPreparesNothing(t *testing.T) {
	r, old := held(t)
	if r.claim("a", "v1") != 0 {
		t.Fatal("a run has two leases")
	}
	r.lapse("a", old)
	r.expect("fenced", log("a", &record{Fence: old, Position: 1}, step))
	next := r.claim("a", "v1")
	r.lapse("a", old) // a late duplicate
	r.expect("fenced", log("a", &record{Fence: old, Position: 1}, step))
	r.expect("fenced", log("a", &record{Fence: old, Then: release}))
	if got, _ := r.prepare(log("a", &record{Fence: old, Position: 1}, step, done)); got != "fenced" || next <= old {
		t.Errorf("its prepare gives %s, and the fences are %d and %d", got, old, next)
	}
	r.stands("a", "running held")
	if news := r.runs().News(&api.RenewWorkflowsRequest_Lease{Name: "a", Fence: old}, new(1)); !news.GetLost() {
		t.Errorf("it hears %v", news)
	}
}

func TestALoggedFailureKeepsALateTryFromCommitting(t *testing.T) {
	r, fence := held(t)
	r.expect("ok", log("a", &record{Fence: fence, Position: 1}, step, api.WorkflowEvent_retrying))
	if got, _ := r.prepare(log("a", &record{Fence: fence, Position: 1}, step, done)); got != "fenced" {
		t.Errorf("the late try gives %s", got)
	}
}

func TestAPreparedRecordHoldsItsRunUntilItsOutcome(t *testing.T) {
	for commit, want := range map[bool]string{true: "running queued step done", false: "running queued"} {
		r, fence := held(t)
		_, finish := r.prepare(log("a", &record{Fence: fence, Position: 1}, step, done))
		r.lapse("a", fence)
		r.expect("blocked", cancel("a"))
		r.expect("blocked", log("a", &record{Fence: fence, Position: 1}, step, failed))
		if _, busy := r.runs().Get("a"); r.claim("a", "v1") != 0 || !busy {
			t.Fatal("the run was taken over, or is shown as settled")
		}
		r.stands("a", "running held")
		finish(commit)
		r.lapse("a", fence)
		r.stands("a", want)
		task := r.runs().Task(&wire.RunLease{Name: "a", Fence: r.claim("a", "v1")}, new(1<<20))
		if (task.GetTransaction() != "") != commit {
			t.Errorf("the next worker gets %v", task)
		}
	}
}

func TestAPreparedSignalHoldsTimersAndClaimsBack(t *testing.T) {
	r, fence := held(t)
	r.expect("ok", log("a", &record{Fence: fence, Then: suspend, WakeMs: 100}))
	_, finish := r.prepare(signal("a", "1"))
	r.tick(&wire.RunTick{NowMs: 100})
	r.stands("a", "running")
	finish(false)
	r.tick(&wire.RunTick{NowMs: 100})
	_, finish = r.prepare(signal("a", "2"))
	if names, _, rest := r.runs().Waiting(workflow.Queue{Type: "order"}, 0, 1); len(names) > 0 || !rest || r.claim("a", "v1") != 0 {
		t.Fatal("a locked run is offered")
	}
	finish(true)
	news := r.runs().News(&api.RenewWorkflowsRequest_Lease{Name: "a", Fence: r.claim("a", "v1")}, new(1<<20))
	if all := news.GetMessages(); len(all) != 1 || all[0].GetValue() != "2" || all[0].GetTransaction() == "" {
		t.Errorf("the worker hears %v", news)
	}
}

func TestATimerFiresOnceWhateverTheClockDoes(t *testing.T) {
	r, fence := held(t)
	r.expect("ok", log("a", &record{Fence: fence, Then: suspend, WakeMs: 100}))
	r.tick(&wire.RunTick{NowMs: 99})
	r.stands("a", "running")
	r.tick(&wire.RunTick{NowMs: 100})
	r.stands("a", "running queued")
	r.expect("ok", log("a", &record{Fence: r.claim("a", "v1"), Then: suspend}))
	r.tick(&wire.RunTick{NowMs: 50})
	r.tick(&wire.RunTick{NowMs: 1 << 60})
	r.stands("a", "running")
}

func TestARunDoesNotSleepOverAMessageOrACancel(t *testing.T) {
	for _, news := range []*wire.RunOp{signal("a", ""), cancel("a")} {
		for _, then := range []api.WorkflowOperation_Record_Then{suspend, stuck} {
			r, fence := held(t)
			r.expect("ok", news)
			r.expect("ok", log("a", &record{Fence: fence, Then: then}))
			if then == stuck && news.GetOperation().GetSignal() != nil {
				r.stands("a", "stuck")
			} else {
				r.stands("a", "running queued")
			}
		}
	}
}

func TestACancelThatIsAcceptedTakesEffect(t *testing.T) {
	r, fence := held(t)
	r.expect("ok", cancel("a"))
	r.expect("fenced", log("a", &record{Fence: fence, Position: 1}, step))
	for _, forward := range []kind{completed, api.WorkflowEvent_no_return} {
		r.expect("fenced", log("a", &record{Fence: fence, Position: 1}, api.WorkflowEvent_cancel, forward))
	}
	r.expect("ok", log("a", &record{Fence: fence, Position: 1}, api.WorkflowEvent_cancel))
	r.expect("fenced", log("a", &record{Fence: fence, Position: 2}, api.WorkflowEvent_started))
	r.expect("ok", log("a", &record{Fence: fence, Position: 2}, api.WorkflowEvent_compensating, compensated))
	r.expect("ok", cancel("a"))
	r.expect("check_failed", signal("a", ""))
	r.stands("a", "compensated cancel compensating compensated")

	r, fence = held(t)
	r.expect("ok", log("a", &record{Fence: fence, Position: 1}, api.WorkflowEvent_no_return))
	r.expect("check_failed", cancel("a"))
}

func TestADivergedRunIsOfferedOnceToEachBuild(t *testing.T) {
	r, fence := held(t)
	offered := func(build string) bool {
		names, _, _ := r.runs().Waiting(workflow.Queue{Type: "order", Build: build}, 0, 1)
		return len(names) > 0
	}
	r.expect("ok", log("a", &record{Fence: fence, Then: diverged}))
	if offered("v1") || r.claim("a", "v1") != 0 || !offered("v2") {
		t.Fatal("it is offered to the wrong build")
	}
	r.expect("ok", log("a", &record{Fence: r.claim("a", "v2"), Then: diverged}))
	if r.stands("a", "diverged"); offered("v1") || offered("v2") || !offered("v3") {
		t.Fatal("it has forgotten a build")
	}
	r.expect("check_failed", steer("a", api.SteerWorkflowRequest_resolve))
	r.expect("ok", steer("a", api.SteerWorkflowRequest_retry))
	fence = r.claim("a", "v1")
	r.expect("check_failed", steer("a", api.SteerWorkflowRequest_end_completed))
	r.expect("ok", log("a", &record{Fence: fence, Then: diverged}))
	r.expect("ok", steer("a", api.SteerWorkflowRequest_end_compensated))
	r.stands("a", "compensated compensated")
}

func TestARunThatSilencesEveryWorkerGetsStuck(t *testing.T) {
	r, fence := held(t)
	for lapses := 1; fence != 0; lapses++ {
		if r.lapse("a", fence); lapses > 20 {
			t.Fatal("it is offered for ever")
		}
		fence = r.claim("a", "v1")
	}
	r.stands("a", "stuck")
}

func TestTheUnfinishedRunsOfABackupGetStuck(t *testing.T) {
	r, fence := held(t)
	r.Alone = true
	for i := range 600 {
		r.expect("ok", start(fmt.Sprint("run-", i)))
	}
	r.expect("ok", log("run-0", &record{Fence: r.claim("run-0", "v1"), Position: 1}, completed))
	_, finishStep := r.prepare(log("a", &record{Fence: fence, Position: 1}, step, done))
	_, finishStart := r.prepare(start("b"))
	r.Alone = false
	r.restart()
	if r.expect("unavailable", start("c")); r.claim("run-599", "v1") != 0 {
		t.Fatal("a run of the backup is handed out")
	}
	r.tick(&wire.RunTick{})
	finishStep(true)
	finishStart(true)
	r.expect("ok", start("c"))
	r.stands("a", "stuck step done")
	if counts := r.runs().List(nil).GetCounts(); counts["stuck"] != 601 || counts["completed"] != 1 || counts["running"] != 1 {
		t.Errorf("the counts are %v", counts)
	}
}

func TestAFullShardLetsItsRunsEndAndThenForgetsThem(t *testing.T) {
	r := newRig(t, 1<<16)
	r.Alone, r.now = true, time.Second
	r.expect("ok", startAt("a", "order", 1, map[string]string{"k": "v"}))
	fence, big := r.claim("a", "v1"), `"`+strings.Repeat("x", 1000)+`"`
	r.expect("ok", signal("a", big))
	for position := range uint32(5000) {
		r.expect("ok", log("a", &record{Fence: fence, Position: position + 1, Events: []*api.WorkflowEvent{{Kind: step, Name: "a long name"}}}))
	}
	r.expect("quota", start("b"))
	r.expect("quota", signal("a", big))
	r.expect("ok", steer("a", api.SteerWorkflowRequest_retry))
	r.expect("ok", log("a", &record{Fence: fence, Position: 5001}, completed))
	r.now = time.Minute
	if r.tick(&wire.RunTick{ForgetBefore: int64(time.Second)}); r.get("a") == nil {
		t.Fatal("it is forgotten early")
	}
	r.Alone = false
	tick := &wire.RunTick{ForgetBefore: int64(time.Second) + 1}
	if r.tick(tick); r.rows() != 0 || r.runs().Bytes() != 0 || r.runs().Due(tick, 0) {
		t.Errorf("%d rows and %d bytes are left", r.rows(), r.runs().Bytes())
	}
	r.expect("ok", start("b"))
}

func TestSignalsAndTypesHaveLimits(t *testing.T) {
	r, fence := held(t)
	r.Alone = true
	r.expect("ok", slices.Repeat([]*wire.RunOp{signal("a", "")}, api.MaxPendingSignals)...)
	r.expect("too_large", signal("a", ""))
	r.expect("fenced", log("a", &record{Fence: fence, Position: 1, Accepted: api.MaxPendingSignals + 1}, api.WorkflowEvent_signal))
	r.expect("ok", log("a", &record{Fence: fence, Position: 1, Accepted: 1}, api.WorkflowEvent_signal))
	r.expect("ok", signal("a", ""))

	var starts []*wire.RunOp
	for i := range api.MaxWorkflowTypes {
		starts = append(starts, startAt(fmt.Sprint(i), fmt.Sprint("type-", i), 1, nil))
	}
	r.expect("too_large", starts...)
	r.expect("ok", starts[1:]...)
	r.expect("ok", start("b"))
}

func TestARunCanBeEndedWithNoWorkerOfItsType(t *testing.T) {
	r := newRig(t, 0)
	r.expect("ok", start("fresh"), start("begun"), cancel("fresh"))
	r.stands("fresh", "compensated compensated")

	fence := r.claim("begun", "v1")
	r.expect("check_failed", steer("begun", api.SteerWorkflowRequest_end_compensated))
	r.expect("ok", log("begun", &record{Fence: fence, Position: 1, Then: diverged}, step))
	r.expect("ok", cancel("begun"))
	r.stands("begun", "running queued step")
	r.expect("ok", steer("begun", api.SteerWorkflowRequest_end_compensated))
	r.stands("begun", "compensated step compensated")
}

func TestATimeIsNotUpBeforeASignalThatCameInIt(t *testing.T) {
	r, fence := held(t)
	for _, at := range []int64{99, 50} { // from nodes whose clocks differ
		sent := signal("a", "")
		sent.AtMs = at
		r.expect("ok", sent)
	}
	with := func(accepted uint64, events ...*api.WorkflowEvent) *wire.RunOp {
		return log("a", &record{Fence: fence, Position: 1, Accepted: accepted, Events: events})
	}
	upAt := func(ms int64) *api.WorkflowEvent {
		return &api.WorkflowEvent{Kind: api.WorkflowEvent_failed, UntilMs: ms}
	}
	heard := &api.WorkflowEvent{Kind: api.WorkflowEvent_signal, AtMs: 99}
	r.expect("fenced", with(0, upAt(100)))
	r.expect("fenced", with(1, heard, upAt(100)))
	r.expect("fenced", with(2, heard, upAt(100), heard))
	r.expect("fenced", with(0, &api.WorkflowEvent{Kind: api.WorkflowEvent_started, UntilMs: 100}))
	r.expect("ok", with(1, upAt(99), heard))
}

func TestNothingOvertakesAResolve(t *testing.T) {
	r, fence := held(t)
	r.expect("ok", log("a", &record{Fence: fence, Then: stuck}), steer("a", api.SteerWorkflowRequest_resolve))
	r.expect("check_failed", cancel("a"))
	r.expect("ok", log("a", &record{Fence: r.claim("a", "v1"), Then: stuck}))
	r.expect("check_failed", steer("a", api.SteerWorkflowRequest_resolve))

	parents := cancel("a")
	parents.GetOperation().GetCancel().IfPossible = true
	r.expect("ok", parents, steer("a", api.SteerWorkflowRequest_retry))
	if r.get("a").GetCancel() != "" {
		t.Fatal("the parent's cancel has overtaken the resolve")
	}
	r.expect("ok", log("a", &record{Fence: r.claim("a", "v1"), Position: 1, Accepted: 2, Then: suspend}, step, api.WorkflowEvent_resolved))
	if run := r.get("a"); run.GetCancel() == "" || !run.GetQueued() {
		t.Fatalf("the parent's cancel is lost: %v", run)
	}
}
