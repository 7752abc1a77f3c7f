package kv

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// desk is a shard's leader on a log that applies at once. Attempts are known by their ages.
type desk struct {
	t       *testing.T
	state   *replica.State[*shard.State]
	leader  *Leader
	deposed chan struct{}
}

func (d *desk) Propose(_ context.Context, command *wire.Command) (*wire.Result, error) {
	results, err := d.state.Apply([]*wire.Command{command})
	return results[0], err
}

func (d *desk) Record(_ context.Context, commands []*wire.Command, _ bool) error {
	_, err := d.state.Apply(commands)
	return err
}

func (*desk) Hurry() {}

func (d *desk) ReadBarrier(context.Context) error {
	select {
	case <-d.deposed:
		return replica.ErrNotLeader
	default:
		return nil
	}
}

func (*desk) Leading() bool { return true }

func (*desk) Leadership() *replica.Leadership { return nil }

func atDesk(t *testing.T, test func(*desk)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		d := &desk{t: t, state: replica.NewState(shard.New()), deposed: make(chan struct{})}
		d.leader = NewLeader(d, d.state)
		d.log(&wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Quota: 1 << 20}}}})
		test(d)
	})
}

func (d *desk) log(command *wire.Command) {
	if _, err := d.Propose(d.t.Context(), command); err != nil {
		d.t.Fatal(err)
	}
}

func branchOf(age int64) *wire.BranchId {
	return fsm.BranchID{Attempt: fsm.ID{Expires: time.Hour, High: uint64(age)}}.Wire()
}

func (d *desk) commit(age int64) {
	d.log(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branchOf(age), Commit: true}}})
}

// prepare returns a function that checks how the call stands: it "waits", is
// "prepared", "died" on a conflict, or was "redirected".
func (d *desk) prepare(age int64, forOlder time.Duration, operations ...*api.Operation) (is func(want string)) {
	prepare := &wire.Prepare{Branch: branchOf(age), Age: age}
	for _, operation := range operations {
		op, _ := compile(operation)
		prepare.Ops = append(prepare.Ops, op)
	}
	return d.call(age, forOlder, &wire.Call{Kind: &wire.Call_Command{Command: &wire.Command{Kind: &wire.Command_Prepare{Prepare: prepare}}}})
}

func (d *desk) call(age int64, forOlder time.Duration, call *wire.Call) (is func(want string)) {
	call.Patience = &wire.Patience{Total: int64(time.Minute), ForOlder: int64(forOlder)}
	done, state := make(chan string, 1), "waits"
	go func() {
		result, err := d.leader.Serve(d.t.Context(), call)
		switch {
		case err != nil:
			done <- "redirected"
		case result.GetEvaluation().GetBlocked() != nil:
			done <- "died"
		case result.GetEvaluation().GetRefusal() != nil:
			done <- "refused"
		default:
			done <- "prepared"
		}
	}()
	synctest.Wait()
	return func(want string) {
		d.t.Helper()
		if synctest.Wait(); len(done) > 0 {
			state = <-done
		}
		if state != want {
			d.t.Errorf("attempt %d: got %s, want %s", age, state, want)
		}
	}
}

func TestTheOlderWaitsAndTheYoungerDies(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.prepare(5, 0, put("k", "v"))("prepared")
		d.prepare(6, 0, put("k", "v"))("died")
		patient, older := d.prepare(7, time.Minute, put("k", "v")), d.prepare(4, 0, put("k", "v"))
		older("waits")
		d.commit(5)
		older("prepared")
		patient("waits")
		d.commit(4)
		patient("prepared")
	})
}

func TestAWaiterHoldsYoungerOnesBack(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.prepare(5, 0, put("a", "v"))("prepared")
		waiter := d.prepare(1, 0, put("a", "v"), put("b", "v"))
		d.prepare(6, 0, put("b", "v"))("died") // though nobody holds b
		d.prepare(7, 0, put("c", "v"))("prepared")
		d.commit(5)
		waiter("prepared")
	})
}

func TestAddsDoNotStarveAnAddInDoubt(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.prepare(5, 0, add("n", 10, nil))("prepared")
		d.prepare(6, 0, add("n", 10, nil))("prepared")
		waiter := d.prepare(1, 0, add("n", -15, new(int64(0))))
		d.prepare(7, 0, add("n", 10, nil))("died")
		d.commit(5)
		waiter("waits")
		d.commit(6)
		waiter("prepared")
	})
}

func TestWaitersLeaveADeposedLeader(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.prepare(5, 0, put("k", "v"))("prepared")
		waiter := d.prepare(1, 0, put("k", "v"))
		close(d.deposed)
		time.Sleep(leadershipCheck) // simulated time
		waiter("redirected")
	})
}

// Two of one age would otherwise wait for each other on two shards.
func TestOfOneAgeTheSecondDies(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.prepare(5, 0, put("k", "v"))("prepared")
		again := func(branch *wire.BranchId, forOlder time.Duration) func(string) {
			return d.call(5, forOlder, &wire.Call{Kind: &wire.Call_Command{Command: &wire.Command{Kind: &wire.Command_Prepare{
				Prepare: &wire.Prepare{Branch: branch, Age: 5, Ops: []*wire.Op{{Kind: wire.Op_PUT, Key: "k"}}}}}}})
		}
		again(branchOf(6), 0)("died")
		again(&wire.BranchId{Attempt: branchOf(5).GetAttempt(), Number: 1}, time.Minute)("died") // no patience helps against its own attempt
	})
}

func TestAWaiterThatGivesUpHoldsNobodyBack(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.prepare(5, 0, put("a", "v"))("prepared")
		older, younger := d.prepare(1, 0, put("a", "v"), put("b", "v")), d.prepare(6, time.Second, put("a", "v"), put("c", "v"))
		behind := d.prepare(7, time.Minute, put("c", "v"))
		behind("waits")
		time.Sleep(time.Second) // simulated time
		younger("died")
		behind("prepared")
		older("waits")
		time.Sleep(time.Minute)
		older("died")
		d.prepare(8, 0, put("b", "v"))("prepared")
	})
}

func TestLocksDoNotStarveACallThatTakesNone(t *testing.T) {
	ops := []*wire.Op{{Kind: wire.Op_GET, Key: "a"}, {Kind: wire.Op_GET, Key: "b"}}
	for _, call := range []*wire.Call{
		{Kind: &wire.Call_Read{Read: &wire.Read{Age: 6, Ops: ops}}},
		{Kind: &wire.Call_Command{Command: &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: branchOf(6).GetAttempt(), Age: 6, Ops: ops}}}}},
	} {
		atDesk(t, func(d *desk) {
			d.prepare(5, 0, put("a", "v"))("prepared")
			waiter := d.call(6, time.Minute, call)
			d.prepare(7, 0, put("b", "v"))("died")
			d.prepare(4, 0, put("b", "v"))("prepared")
			d.commit(5)
			waiter("waits")
			d.commit(4)
			waiter("prepared")
		})
	}
}
