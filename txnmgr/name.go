package txnmgr

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// GiveUpName records "aborted" under a name, unless that is consumed. Either way, what is open under it aborts.
func (m *Manager) GiveUpName(ctx context.Context, name string, body []byte, refusal *wire.Refusal) rm.Result {
	level := m.router.Level() // read first, since the raise may come after the abort
	result := m.consume(ctx, name, body, refusal)
	// The name is consumed, so nothing more opens under it. If what follows fails, the outcome holds and the time-outs remain.
	switch {
	case result.Outcome == api.Outcome_unknown || result.Refusal.GetCause() == api.Cause_name_reused && level >= fsm.Level2:
	case level < fsm.Level2:
		open, _ := m.openAtLevel1(ctx, name)
		var aborts sync.WaitGroup
		for _, attempt := range open {
			aborts.Go(func() { m.Abort(ctx, Open{ID: fsm.IDOf(attempt.GetId())}, refusal) })
		}
		aborts.Wait()
	case m.router.Layout().GetDeciders() > 1:
		_, _ = m.supersede(ctx, m.router.Clock().NewID(api.IDMargin), name, &wire.Decision{Refusal: result.Refusal, Timestamp: result.Timestamp})
	}
	return result
}

func (m *Manager) consume(ctx context.Context, name string, body []byte, refusal *wire.Refusal) rm.Result {
	deadline, _ := ctx.Deadline()
	request := Request{ID: m.router.Clock().NewID(time.Until(deadline) + api.IDMargin), Name: name, Body: body}
	return (&driver{Manager: m, Request: request, window: firstWindow, obstacle: refusal}).giveUp(ctx)
}

// LookupName reads a name's outcome, or else its latest attempt. The body may be nil.
func (m *Manager) LookupName(ctx context.Context, name string, body []byte) (*wire.Decision, *wire.Attempt, error) {
	level := m.router.Level()
	reply, group, err := m.lookupOwner(ctx, &wire.Lookup{Name: name, Body: body})
	switch latest := reply.GetLatest(); {
	case err != nil || reply.GetDecision() != nil || coordinator.Undecided(latest) && latest != nil:
		return reply.GetDecision(), latest, err
	case group != 0: // transactions that span calls are the coordinator's
		if reply, err = m.lookup(ctx, 0, &wire.Lookup{Name: name}); latest == nil || reply.GetLatest().GetState() == wire.Attempt_OPEN {
			latest = reply.GetLatest()
		}
		return nil, latest, err
	case level >= fsm.Level2 || latest != nil:
		return nil, latest, nil
	}
	open, err := m.openAtLevel1(ctx, name)
	if len(open) == 0 {
		return nil, nil, err
	}
	return nil, open[len(open)-1], nil
}

// lookupOwner asks the group that has a name. It waits for a staged attempt under that, whose client may have heard of its commit.
func (m *Manager) lookupOwner(ctx context.Context, lookup *wire.Lookup) (_ *wire.CoordinatorAnswer, group uint32, _ error) {
	trying, _, cancel := rm.Budget(ctx)
	defer cancel()
	for pause := time.Millisecond; ; pause = min(2*pause, votePoll) {
		group = m.decider(layout.NamePlace(lookup.GetName()))
		switch reply, err := m.lookup(ctx, group, lookup); {
		case reply.GetDeferred():
			if !m.router.AwaitLayout(ctx) {
				return nil, 0, errNameMoving
			}
		case reply.GetLatest().GetStaged() == nil || !pace.Pause(trying, pause):
			return reply, group, err
		}
	}
}

// openAtLevel1 finds a name's open attempts where the coordinator has no index of them.
func (m *Manager) openAtLevel1(ctx context.Context, name string) ([]*wire.Attempt, error) {
	reply, err := m.lookup(ctx, 0, &wire.Lookup{Open: true})
	return slices.DeleteFunc(reply.GetAttempts(), func(attempt *wire.Attempt) bool {
		return attempt.GetState() != wire.Attempt_OPEN || attempt.GetName() != name
	}), err
}
