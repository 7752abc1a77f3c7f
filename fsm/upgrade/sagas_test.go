package upgrade_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

func raiseNow(m *fsmtest.Twin[coordinator.Machine]) {
	members, _ := m.Machine.Roster()
	m.Apply(&wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: fsm.Level2, RosterVersion: members.GetVersion()}}})
}

func vote(m *fsmtest.Twin[coordinator.Machine], serial uint64, command *wire.Vote) wire.Attempt_State {
	command.Attempt = &wire.Id{Expires: int64(time.Hour), High: serial, Low: 1}
	command.Close, command.Request = true, &wire.Request{Id: command.GetAttempt()}
	return m.Apply(&wire.Command{Kind: &wire.Command_Vote{Vote: command}}).GetCoordinator().GetAttempts()[0].GetState()
}

// move also tries a step of level 1, and a second move.
func move(t *testing.T, from *fsmtest.Twin[coordinator.Machine], to *fsmtest.Twin[*shard.State], saga *wire.Saga, serial uint64) {
	t.Helper()
	name, turn := saga.GetStart().GetName(), saga.GetProgress().GetTurn()
	if state := vote(from, serial, &wire.Vote{Saga: &wire.SagaReport{Turn: turn, Outcome: wire.SagaReport_DONE}}); state != wire.Attempt_ABORTED {
		t.Fatalf("a step of %s is %v after the raise", name, state)
	}
	op := workflow.SagaOp(&wire.SagaOp{Name: name, Kind: &wire.SagaOp_Adopt{Adopt: saga}})
	branch := &wire.BranchId{Attempt: &wire.Id{Expires: int64(time.Hour), High: serial}}
	to.Apply(&wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch, Ops: []*wire.Op{{Kind: wire.Op_RUN, Key: workflow.Lock(op), Run: op}}}}})
	first, second := vote(from, serial+1, &wire.Vote{MovedSagas: []string{name}}), vote(from, serial+2, &wire.Vote{MovedSagas: []string{name}})
	if _, busy := to.Machine.ListSagas(&api.ListSagasRequest{}, 0); !busy || first != wire.Attempt_COMMITTED || second != wire.Attempt_ABORTED {
		t.Fatalf("two moves of %s are %v and %v; a list waits: %v", name, first, second, busy)
	}
	to.Apply(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch, Commit: true}}})
}

// The sagas are whatever a random log of level 1 leaves.
func TestEverySagaMovesOnceAndShowsAsItDid(t *testing.T) {
	states := map[string]int{}
	for seed := range uint64(60) {
		plan := &wire.Plan{Quota: 1 << 20, NameRetention: int64(time.Minute)}
		from, to := fsmtest.New(t, upgrade.NewCoordinator, plan), fsmtest.New(t, shard.New, &wire.Plan{Features: fsm.Level2})
		w := &writer{Random: fsmtest.Random{Rand: rand.New(rand.NewPCG(seed, 0))}, t: t, m: from.Machine}
		from.Alone, to.Alone = true, seed%10 != 0
		for range 120 {
			w.sent = append(w.sent, pick(w, workflows...)(w))
			from.Apply(w.sent[len(w.sent)-1])
		}
		now, before := from.Machine.Now(), map[string]*wire.Saga{}
		listed := from.Machine.Sagas().List(&api.ListSagasRequest{}, now)
		for _, saga := range listed.GetSagas() {
			before[saga.GetName()] = from.Machine.Sagas().Get(saga.GetName())
		}
		raiseNow(from)
		from.Alone = to.Alone

		// What was on its way at the raise counts for nothing.
		for _, command := range w.sent[100:] {
			if from.Apply(command); command.GetTick() != nil {
				now = from.Machine.Now()
			}
		}
		for i, name := range slices.Collect(from.Machine.Leaving()) {
			move(t, from, to, from.Machine.Sagas().Get(name), uint64(10*i))
		}

		after, _ := to.Machine.ListSagas(&api.ListSagasRequest{}, now)
		if left := slices.Collect(from.Machine.Leaving()); len(left) > 0 || fmt.Sprint(after.GetCounts()) != fmt.Sprint(listed.GetCounts()) {
			t.Fatalf("seed %d: %d are left, and the counts are %v, want %v", seed, len(left), after.GetCounts(), listed.GetCounts())
		}
		for name, was := range before {
			is, p := to.Machine.Runs().Saga(name), was.GetProgress()
			states[sagas.State(p)]++
			if got, want := sagas.Describe(is, now), sagas.Describe(was, now); !proto.Equal(got, want) || sagas.Alarm(is.GetProgress()) != sagas.Alarm(p) {
				t.Fatalf("seed %d: %v has become %v", seed, want, got)
			}
			if to.Machine.Runs().Awaits(is.GetProgress().GetTurn()) != p.GetDue() || is.GetProgress().GetLeaderTerm() != 0 ||
				!sagas.Final(p) && !proto.Equal(to.Machine.Runs().Defined(name).GetStart(), was.GetStart()) {
				t.Fatalf("seed %d: %v would go on as %v", seed, was, is)
			}
		}
	}
	if len(states) != len(api.SagaStates) {
		t.Errorf("the logs leave only %v", states)
	}
}
