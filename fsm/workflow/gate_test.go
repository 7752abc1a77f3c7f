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

// Turns are delivered in any order, twice, and after roll-backs, while runs are started again, cancelled and ended.
func TestKeysAndLimitsHoldInAnyOrderOfTurns(t *testing.T) {
	const limit, count = 2, 8
	waited := map[string]int{}
	for seed := range uint64(40) {
		r, random := newRig(t, 0), rand.New(rand.NewPCG(seed, 1))
		r.Alone = seed >= 2
		var started []string
		var delivered [][]*wire.RunOp
		fences := map[string]uint64{} // of the runs whose function has been called, until they end
		keyOf := func(i int) string { return []string{"", "a", "a", "b"}[i%4] }
		for step := 0; len(started) < count || r.runs().Unfinished() > 0 || step < 200; step++ {
			if step == 5000 {
				t.Fatalf("seed %d: the runs do not end: %v", seed, r.runs().List(nil))
			}
			i := random.IntN(count)
			name := fmt.Sprint("run-", i)
			run := r.get(name)
			waited[run.GetAwaitedTurn()]++
			switch serials, turns, _ := r.runs().Unsent(0, 100); random.IntN(8) {
			case 0:
				if run == nil {
					started = append(started, name)
				}
				if run == nil || step < 100 {
					r.expect("ok", keyed(name, fmt.Sprint("id-", step), keyOf(i))...)
				}
			case 1, 2, 3:
				if len(turns) > 0 {
					at := random.IntN(len(turns))
					ops, commit := workflow.Delivery(serials[at], turns[at]), random.IntN(4) > 0
					_, finish := r.prepare(ops...)
					if finish(commit); commit {
						delivered = append(delivered, ops)
					}
				} else if len(delivered) > 0 {
					r.expect("check_failed", delivered[random.IntN(len(delivered))]...)
				}
			case 4, 5:
				claim := &wire.RunClaim{Worker: "w", Names: []string{name}, Limits: map[string]uint32{"order": limit}}
				for _, lease := range r.apply(&wire.Command{Kind: &wire.Command_RunClaim{RunClaim: claim}}).GetRun().GetClaimed() {
					ahead := slices.ContainsFunc(started[:slices.Index(started, name)], func(other string) bool {
						return run.GetKey() != "" && r.get(other).GetKey() == run.GetKey() && !r.get(other).Ended()
					})
					if fences[name] = lease.GetFence(); ahead || len(fences) > limit {
						t.Fatalf("seed %d: %s begins beside %v; the order is %v", seed, name, fences, started)
					}
				}
			case 6:
				if fences[name] != 0 {
					r.expect("ok", log(name, &record{Fence: fences[name], Position: 1}, completed))
					delete(fences, name)
				}
			default:
				if run != nil && !run.Ended() && fences[name] == 0 && random.IntN(6) == 0 {
					r.expect("ok", cancel(name))
				}
			}
		}
		for serials, turns, _ := r.runs().Unsent(0, 1); len(turns) > 0; serials, turns, _ = r.runs().Unsent(0, 1) {
			r.expect("ok", workflow.Delivery(serials[0], turns[0])...)
		}
		if r.tick(&wire.RunTick{ForgetBefore: 1 << 60}); r.rows() != 0 || r.runs().Bytes() != 0 {
			t.Fatalf("seed %d: %d rows and %d bytes are left", seed, r.rows(), r.runs().Bytes())
		}
	}
	if waited["key"] == 0 || waited["limit"] == 0 {
		t.Errorf("the runs have waited for %v", waited)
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
	r.expect("no_record", change(nil, nil))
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
