package txnmgr

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// newLeaderLog has won its election, and applies a tick from its log only when it has to.
type newLeaderLog struct {
	replica.Log
	state *replica.State[coordinator.Machine]
}

func (newLeaderLog) Leading() bool { return true }

func (l newLeaderLog) ReadBarrier(context.Context) error {
	_, err := l.state.Apply([]*wire.Command{{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(time.Second)}}}})
	return err
}

// Ids made from an earlier time would be born expired.
func TestANewLeaderTellsTheTimeOfItsWholeLog(t *testing.T) {
	state := replica.NewState[coordinator.Machine](coordinator.New())
	leader := NewLeader(newLeaderLog{state: state}, state, slog.New(slog.DiscardHandler))
	result, err := leader.Serve(t.Context(), &wire.Call{Kind: &wire.Call_Clock{Clock: &wire.Call_Empty{}}})
	if now := time.Duration(result.GetCoordinator().GetNow()); err != nil || now != time.Second {
		t.Errorf("it tells %v, %v; want 1s", now, err)
	}
}
