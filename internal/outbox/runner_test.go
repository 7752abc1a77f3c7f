package outbox

import (
	"context"
	"log/slog"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// laggingLog applies what has been committed only at a barrier.
type laggingLog struct {
	replica.Log
	state     *replica.State[coordinator.Machine]
	committed []*wire.Command
	down      error
}

func (l *laggingLog) ReadBarrier(context.Context) error {
	if l.down != nil {
		return l.down
	}
	_, err := l.state.Apply(l.committed)
	l.committed = nil
	return err
}

func (*laggingLog) Propose(context.Context, *wire.Command) (*wire.Result, error) {
	return nil, errInjected
}

func TestARelayGoesByTheLatestOfTheLog(t *testing.T) {
	log := &laggingLog{state: replica.NewState[coordinator.Machine](coordinator.New())}
	r := NewRunner(log, log.state, slog.New(slog.DiscardHandler))
	r.term, r.with.Catalog = t.Context(), database.NewCatalog(nil, nil)
	// The node lacks the resource, so these have no pumps.
	old := &wire.RelayPlan{Name: "r", Resource: "shop", Table: "outbox", Sink: "http://127.0.0.1/old", Topic: "t"}
	changed := proto.CloneOf(old)
	changed.Sink = "http://127.0.0.1/new"
	list := &wire.OutboxCall{Kind: &wire.OutboxCall_List{List: true}}

	log.committed = []*wire.Command{{Kind: &wire.Command_AddRelay{AddRelay: old}}}
	if answer, err := r.serve(t.Context(), list); err != nil || len(answer.GetRelays()) != 1 || r.confirm(t.Context(), old) != nil {
		t.Fatalf("the relay is not confirmed, or the list is %v, %v", answer, err)
	}
	if answer, err := r.serve(t.Context(), &wire.OutboxCall{Kind: &wire.OutboxCall_Remove{Remove: "r"}}); err == nil {
		t.Errorf("a removal that was not logged gave %v", answer)
	}
	log.down = errInjected
	if answer, err := r.serve(t.Context(), list); err == nil || r.confirm(t.Context(), old) == nil {
		t.Errorf("with no majority the relay is confirmed, or the list is %v", answer)
	}

	stopped := false
	r.running[0].stop = func() { stopped = true }
	log.down, log.committed = nil, []*wire.Command{{Kind: &wire.Command_RemoveRelay{RemoveRelay: "r"}}, {Kind: &wire.Command_AddRelay{AddRelay: changed}}}
	if r.confirm(t.Context(), old) == nil {
		t.Error("a relay is confirmed after its name has gone to another sink")
	}
	if running, _ := r.reconcile(); !stopped || len(running) != 1 || !proto.Equal(running[0].plan, changed) {
		t.Errorf("the old relay has stopped: %t, and the new one has not taken its place", stopped)
	}
}
