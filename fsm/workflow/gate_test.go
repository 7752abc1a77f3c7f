package workflow_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

func keyed(name, id, key string) []*wire.RunOp {
	op := start(name)
	op.Id, op.Operation.GetStart().Key = id, key
	return workflow.Expand(op)
}

const gateLimit, gateRuns = 2, 8

// turnModel has runs that share keys and a limit.
type turnModel struct {
	*rig
	*rand.Rand
	started   []string
	delivered [][]*wire.RunOp
	fences    map[string]uint64 // of the runs whose function has been called, until they end
}

// Turns are delivered in any order, twice, and after roll-backs, while runs are started again, cancelled and ended.
func TestKeysAndLimitsHoldInAnyOrderOfTurns(t *testing.T) {
	waited := map[string]int{}
	for seed := range uint64(40) {
		m := &turnModel{rig: newRig(t, 0), Rand: rand.New(rand.NewPCG(seed, 1)), fences: map[string]uint64{}}
		m.Alone = seed >= 2
		for step := 0; len(m.started) < gateRuns || m.runs().Unfinished() > 0 || step < 200; step++ {
			if step == 5000 {
				t.Fatalf("seed %d: the runs do not end: %v", seed, m.runs().List(nil))
			}
			waited[m.act(step).GetAwaitedTurn()]++
		}
		for serials, turns, _ := m.runs().Unsent(0, 1); len(turns) > 0; serials, turns, _ = m.runs().Unsent(0, 1) {
			m.expect("ok", workflow.Delivery(serials[0], turns[0])...)
		}
		if m.tick(&wire.RunTick{ForgetBefore: 1 << 60}); m.rows() != 0 || m.runs().Bytes() != 0 {
			t.Fatalf("seed %d: %d rows and %d bytes are left", seed, m.rows(), m.runs().Bytes())
		}
	}
	if waited["key"] == 0 || waited["limit"] == 0 {
		t.Errorf("the runs have waited for %v", waited)
	}
}

// act returns the run that it has picked, as that was.
func (m *turnModel) act(step int) *api.Workflow {
	i := m.IntN(gateRuns)
	name := fmt.Sprint("run-", i)
	run := m.get(name)
	switch choice := m.IntN(48); {
	case choice < 6 && (run == nil || step < 100):
		if m.expect("ok", keyed(name, fmt.Sprint("id-", step), []string{"", "a", "a", "b"}[i%4])...); run == nil {
			m.started = append(m.started, name)
		}
	case choice < 28:
		m.deliver()
	case choice < 40:
		m.begin(run)
	case m.fences[name] != 0:
		m.expect("ok", log(name, &record{Fence: m.fences[name], Position: 1}, completed))
		delete(m.fences, name)
	case choice == 47 && run != nil && !run.Ended():
		m.expect("ok", cancel(name))
	}
	return run
}

func (m *turnModel) deliver() {
	if serials, turns, _ := m.runs().Unsent(0, 100); len(turns) > 0 {
		at := m.IntN(len(turns))
		ops, commit := workflow.Delivery(serials[at], turns[at]), m.IntN(4) > 0
		_, finish := m.prepare(ops...)
		if finish(commit); commit {
			m.delivered = append(m.delivered, ops)
		}
	} else if len(m.delivered) > 0 {
		m.expect("check_failed", m.delivered[m.IntN(len(m.delivered))]...)
	}
}

func (m *turnModel) begin(run *api.Workflow) {
	name := run.GetName()
	claim := &wire.RunClaim{Worker: "w", Names: []string{name}, Limits: map[string]uint32{"order": gateLimit}}
	for _, lease := range m.apply(&wire.Command{Kind: &wire.Command_RunClaim{RunClaim: claim}}).GetRun().GetClaimed() {
		ahead := slices.ContainsFunc(m.started[:slices.Index(m.started, name)], func(other string) bool {
			return run.GetKey() != "" && m.get(other).GetKey() == run.GetKey() && !m.get(other).Ended()
		})
		if m.fences[name] = lease.GetFence(); ahead || len(m.fences) > gateLimit {
			m.t.Fatalf("%s begins beside %v; the order is %v", name, m.fences, m.started)
		}
	}
}

func TestARetryAfterARestoreDoesNotPassTheKey(t *testing.T) {
	r := newRig(t, 0)
	r.expect("ok", keyed("first", "1", "k")...)
	r.expect("ok", keyed("second", "2", "k")...)
	serials, turns, _ := r.runs().Unsent(0, 2)
	r.expect("ok", workflow.Delivery(serials[0], turns[0])...)
	r.restart()
	r.tick(&wire.RunTick{})
	r.expect("ok", steer("second", api.SteerWorkflowRequest_retry))
	if r.claim("second", "v1") != 0 || r.get("second").GetAwaitedTurn() != "key" {
		t.Fatalf("it is %v", r.get("second"))
	}
	r.expect("ok", steer("first", api.SteerWorkflowRequest_end_compensated))
	for range 2 {
		serials, turns, _ = r.runs().Unsent(0, 2)
		r.expect("ok", workflow.Delivery(serials[0], turns[0])...)
	}
	r.stands("second", "running queued")
}

func TestAScheduleAdvancesOnceAndPausesInARestore(t *testing.T) {
	r := newRig(t, 0)
	change := func(from, to *api.Schedule) *wire.RunOp {
		return &wire.RunOp{Operation: &api.WorkflowOperation{Name: "s"}, Schedule: &wire.ScheduleChange{Schedule: to, Expected: from}}
	}
	at := func(cron string, next int64) *api.Schedule { return &api.Schedule{Name: "s", Cron: cron, NextMs: next} }
	isDue := func(want int64) {
		t.Helper()
		if got := r.runs().Schedule("s"); got.GetNextMs() != want {
			t.Fatalf("it is %v, and should be due at %d", got, want)
		}
	}
	r.expect("no_run", change(nil, nil))
	r.expect("ok", change(nil, at("a", 1)))
	r.expect("ok", change(nil, at("a", 2)))
	isDue(1)
	r.expect("ok", change(at("a", 1), at("a", 2)), start("s@1"))
	r.expect("check_failed", change(at("a", 1), at("a", 2)), start("again"))
	r.expect("ok", change(nil, at("b", 5)))
	isDue(5)

	_, finish := r.prepare(change(at("b", 5), at("b", 6)))
	r.expect("blocked", change(nil, nil))
	r.restart()
	isDue(0)
	finish(true)
	isDue(0)
	r.tick(&wire.RunTick{})
	r.expect("ok", change(nil, at("b", 9)))
	isDue(9)
	r.expect("ok", change(nil, nil))
	r.expect("check_failed", change(at("b", 9), at("b", 10)))
}
