package upgrade_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/wire"
)

var (
	reservationNames = []string{"tcc/1", "tcc/2", "tcc/3"}
	retry            = &wire.SagaPlan_Retry{StuckAfter: 2, Backoff: int64(time.Second), MaxBackoff: int64(2 * time.Second)}
	reworded         = strings.NewReplacer("has turned back", "is compensating")
)

// draw makes the same command for any machine, but for the turn that a report names.
func draw(seed uint64, step int, m coordinator.Machine) *wire.Command {
	random := rand.New(rand.NewPCG(seed, uint64(step)))
	name, command := reservationNames[random.IntN(len(reservationNames))], &wire.SagaCommand{}
	switch random.IntN(9) {
	case 0, 1:
		task := &wire.SagaPlan_Task{Url: "u"}
		command.Kind = &wire.SagaCommand_Start{Start: &wire.SagaStart{Name: name, Reservation: &wire.BranchId{Attempt: &wire.Id{Expires: int64(time.Hour)}},
			Plan: &wire.SagaPlan{Retry: retry, Steps: []*wire.SagaPlan_Step{{Name: "reservation", Action: task, Compensation: task}}}}}
	case 2:
		command.Kind = &wire.SagaCommand_Verdict{Verdict: &wire.SagaVerdict{Name: name, Confirm: random.IntN(2) == 0}}
	case 3, 4, 5:
		command.Kind = &wire.SagaCommand_Report{Report: &wire.SagaReport{Turn: m.Reservations().Get(name).GetProgress().GetTurn(),
			Outcome: wire.SagaReport_Outcome(random.IntN(4)), Error: fmt.Sprint("error ", step), Jitter: random.Uint32()}}
	case 6:
		command.Kind = &wire.SagaCommand_Steer{Steer: &api.SteerSagaRequest{Name: name, Nonce: uint64(step + 1), SignalName: "go",
			Action: api.SteerSagaRequest_retry + api.SteerSagaRequest_Action(random.IntN(4)), Compensation: random.IntN(2) == 0}}
	default:
		return &wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(m.Now() + time.Second)}}}
	}
	return &wire.Command{Kind: &wire.Command_Saga{Saga: command}}
}

// listed pages through the reservations.
func listed(m coordinator.Machine, request *api.ListSagasRequest) (text string) {
	for request = proto.CloneOf(request); ; {
		page := m.Sagas().List(request, m.Now())
		for _, saga := range page.GetSagas() {
			text += saga.GetName() + "=" + saga.GetState() + " "
		}
		if request.After = page.GetNext(); request.GetAfter() == "" {
			return fmt.Sprint(text, page.GetCounts())
		}
	}
}

// Level 1 keeps reservations in the saga machine, and level 2 in their own. Nobody can tell, whenever the raise comes.
func TestReservationsGoOnThroughTheRaiseAsTheyWould(t *testing.T) {
	const steps = 80
	for seed := range uint64(steps) {
		plan := &wire.Plan{Quota: 1 << 20, NameRetention: int64(time.Hour)}
		old, raised := fsmtest.New(t, upgrade.NewCoordinator, plan), fsmtest.New(t, upgrade.NewCoordinator, plan)
		old.Alone, raised.Alone = true, seed%4 != 0
		for step := range steps {
			if members, _ := raised.Machine.Roster(); step == int(seed) {
				raised.Apply(&wire.Command{Kind: &wire.Command_Raise{Raise: &wire.Raise{Level: fsm.Level2, RosterVersion: members.GetVersion()}}})
			}
			want, got := old.Apply(draw(seed, step, old.Machine)).GetSaga(), raised.Apply(draw(seed, step, raised.Machine)).GetSaga()
			if reworded.Replace(got.GetReason()) != reworded.Replace(want.GetReason()) || got.GetSaga().GetState() != want.GetSaga().GetState() {
				t.Fatalf("seed %d, step %d: the answer is %v, want %v", seed, step, got, want)
			}
			expectAlike(t, fmt.Sprintf("seed %d, step %d", seed, step), raised.Machine, old.Machine)
		}
		if members, _ := raised.Machine.Roster(); members.GetLevel() != fsm.Level2 {
			t.Fatalf("seed %d: the level is %d", seed, members.GetLevel())
		}
	}
}

func expectAlike(t *testing.T, when string, raised, old coordinator.Machine) {
	t.Helper()
	for _, name := range reservationNames {
		got, want := raised.Sagas().Get(name), old.Sagas().Get(name)
		if got.GetProgress().GetDue() != want.GetProgress().GetDue() || (got == nil) != (want == nil) ||
			got != nil && !proto.Equal(sagas.Describe(got, raised.Now()), sagas.Describe(want, old.Now())) {
			t.Fatalf("%s: %s is %v, want %v", when, name, got, want)
		}
	}
	for _, request := range []*api.ListSagasRequest{{}, {Limit: 1}, {Limit: 2}, {Limit: 3, State: api.SagaRunning}, {Limit: 1, State: api.SagaStuck}, {Limit: 2, Prefix: "tcc/"}} {
		if got, want := listed(raised, request), listed(old, request); got != want {
			t.Fatalf("%s: %v lists %s, want %s", when, request, got, want)
		}
	}
}
