// Package txnmgr drives transactions to their outcome, and recovers those whose
// driver has died. It knows participants only through package rm.
//
// "Committed" means that the coordinator's log holds a closed set of branches
// and a yes from each. Nothing else decides: a Manager proposes votes, and then
// acts on the record that comes back, which may differ from what it proposed.
// It keeps nothing that recovery needs, so it may die at any step.
//
// It is no stable interface: other modules should import only client and api.
package txnmgr

import (
	"context"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

const (
	// finishTimeout outlasts an election. What takes longer is left to recovery.
	finishTimeout = 3 * time.Second
	// visibleWait is the longest that an answer waits for databases to apply the outcome.
	visibleWait = 500 * time.Millisecond
)

// Manager drives transactions from one node.
type Manager struct {
	life         context.Context
	router       *route.Router
	participants map[string]rm.Participant
	resources    rm.Resources
}

// New returns a manager whose background work ends with the context.
func New(life context.Context, router *route.Router, participants []rm.Participant, resources rm.Resources) *Manager {
	m := &Manager{life, router, map[string]rm.Participant{}, resources}
	for _, participant := range participants {
		m.participants[participant.Name()] = participant
	}
	return m
}

// log has the coordinator apply a command about one attempt.
func (m *Manager) log(ctx context.Context, command *wire.Command) (*wire.Attempt, *wire.CoordinatorAnswer, error) {
	result, err := m.router.Command(ctx, route.Coordinator, command)
	if err != nil {
		return nil, nil, err
	}
	return result.GetCoordinator().GetAttempts()[0], result.GetCoordinator(), nil
}

// Lookup reads the coordinator's records.
func (m *Manager) Lookup(ctx context.Context, lookup *wire.Lookup) (*wire.CoordinatorAnswer, error) {
	result, err := m.router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: lookup}})
	return result.GetCoordinator(), err
}

// finish tells branches their verdicts. The client need not wait for a shard,
// whose locks keep readers waiting. A database would show it the old rows, so
// finish waits a little for those. It goes on when the caller has left.
func (m *Manager) finish(caller context.Context, attempt *wire.Attempt, branches []*wire.BranchVote) {
	var databases []<-chan struct{}
	for _, branch := range branches {
		verdict := coordinator.VerdictOn(attempt, branch.GetParticipant(), branch.GetNumber())
		participant, isShard := m.participants[branch.GetParticipant()]
		if !isShard {
			participant = m.resources.Named(branch.GetParticipant())
		}
		if verdict == coordinator.Wait || participant == nil {
			continue
		}
		id := fsm.BranchID{Attempt: fsm.IDOf(attempt.GetId()), Number: branch.GetNumber()}
		outcome := rm.Outcome{Commit: verdict == coordinator.Commit, Timestamp: attempt.GetTimestamp()}
		if listener, ok := participant.(rm.Listener); ok {
			listener.Tell(m.life, finishTimeout, id, outcome)
			continue
		}
		ctx, cancel := context.WithTimeout(m.life, finishTimeout)
		databases = append(databases, ctx.Done())
		go func() {
			defer cancel()
			_ = participant.Finish(ctx, id, outcome) // recovery finds what is missed
		}()
	}
	if len(databases) == 0 {
		return
	}
	defer metrics.PhaseFinish.Since(time.Now())
	_, span := tracing.Start(caller, "finish")
	defer span.End()
	enough := time.After(visibleWait)
	for _, done := range databases {
		select {
		case <-done:
		case <-enough:
			return
		}
	}
}
