package txnmgr

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// GiveUpName records "aborted" under a name, unless that is consumed. Either way, what is open under it aborts.
func (m *Manager) GiveUpName(ctx context.Context, name string, body []byte, refusal *wire.Refusal) rm.Result {
	level := m.router.Level() // read first, since the raise may come after the abort
	deadline, _ := ctx.Deadline()
	request := Request{ID: m.router.Clock().NewID(time.Until(deadline) + api.IDMargin), Name: name, Body: body}
	result := (&driver{Manager: m, Request: request, window: firstWindow, obstacle: refusal}).giveUp(ctx)
	if level < fsm.Level2 && result.Outcome != api.Outcome_unknown {
		// The name is consumed, so nothing more opens under it. If this fails, the outcome holds and the time-outs remain.
		open, _ := m.openAtLevel1(ctx, name)
		var aborts sync.WaitGroup
		for _, attempt := range open {
			aborts.Go(func() { m.Abort(ctx, Open{ID: fsm.IDOf(attempt.GetId())}, refusal) })
		}
		aborts.Wait()
	}
	return result
}

// LookupName reads a name's outcome, or else its latest attempt. The body may be nil.
func (m *Manager) LookupName(ctx context.Context, name string, body []byte) (*wire.Decision, *wire.Attempt, error) {
	level := m.router.Level()
	reply, err := m.Lookup(ctx, &wire.Lookup{Name: name, Body: body})
	if err != nil || level >= fsm.Level2 || reply.GetDecision() != nil || reply.GetLatest() != nil {
		return reply.GetDecision(), reply.GetLatest(), err
	}
	open, err := m.openAtLevel1(ctx, name)
	if len(open) == 0 {
		return nil, nil, err
	}
	return nil, open[len(open)-1], nil
}

// openAtLevel1 finds a name's open attempts where the coordinator has no index of them.
func (m *Manager) openAtLevel1(ctx context.Context, name string) ([]*wire.Attempt, error) {
	reply, err := m.Lookup(ctx, &wire.Lookup{Open: true})
	return slices.DeleteFunc(reply.GetAttempts(), func(attempt *wire.Attempt) bool {
		return attempt.GetState() != wire.Attempt_OPEN || attempt.GetName() != name
	}), err
}
