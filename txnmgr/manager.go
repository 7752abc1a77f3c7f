// Package txnmgr drives transactions to their outcome, and recovers those whose
// driver has died. It knows participants only through package rm.
//
// "Committed" means that a deciding group's log holds a closed set of branches, and that a yes
// from each is logged: there, or for a staged attempt on the shards (staged.go). Nothing else decides:
// a Manager proposes votes, and then acts on the record that comes back, which may differ from what it proposed.
// It keeps nothing that recovery needs, so it may die at any step.
//
// It is no stable interface: other modules should import only client and api.
package txnmgr

import (
	"context"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"golang.org/x/sync/errgroup"
)

const (
	// finishTimeout outlasts an election. What takes longer is left to recovery.
	finishTimeout = 3 * time.Second
	// visibleWait is the longest that an answer waits for databases to apply the outcome.
	visibleWait = 500 * time.Millisecond
)

// Manager drives transactions from one node.
type Manager struct {
	life        context.Context
	router      *route.Router
	shards      rm.Shards
	resources   rm.Resources
	conclusions [layout.MaxDeciders]pace.Gather[*wire.Conclude_Outcome]
}

// New returns a manager whose background work ends with the context.
func New(life context.Context, router *route.Router, shards rm.Shards, resources rm.Resources) *Manager {
	return &Manager{life: life, router: router, shards: shards, resources: resources}
}

// command has a deciding group apply a command.
func command(ctx context.Context, router *route.Router, group uint32, command *wire.Command) (*wire.CoordinatorAnswer, error) {
	if group != 0 {
		command.Now = int64(router.Clock().Seen())
	}
	result, err := router.Command(ctx, layout.Decider(group), command)
	return result.GetCoordinator(), err
}

// log has an attempt's deciding group apply a command about it.
func (m *Manager) log(ctx context.Context, attempt fsm.ID, c *wire.Command) (*wire.Attempt, *wire.CoordinatorAnswer, error) {
	answer, err := command(ctx, m.router, attempt.Coordinator, c)
	if err != nil {
		return nil, nil, err
	}
	return answer.GetAttempts()[0], answer, nil
}

func (m *Manager) lookup(ctx context.Context, group uint32, lookup *wire.Lookup) (*wire.CoordinatorAnswer, error) {
	result, err := m.router.Call(ctx, &wire.Call{Group: layout.Decider(group), Kind: &wire.Call_Lookup{Lookup: lookup}})
	return result.GetCoordinator(), err
}

// Attempts reads the records of some attempts, in any order, and if asked those of all that are unfinished.
func (m *Manager) Attempts(ctx context.Context, ids []*wire.Id, unfinished bool) ([]*wire.Attempt, error) {
	found := make([][]*wire.Attempt, m.router.Layout().GetDeciders())
	var lookups errgroup.Group
	for group := range uint32(len(found)) {
		own := slices.DeleteFunc(slices.Clone(ids), func(id *wire.Id) bool { return id.GetCoordinator() != group })
		if len(own) > 0 || unfinished || group == 0 {
			lookups.Go(func() error {
				answer, err := m.lookup(ctx, group, &wire.Lookup{Attempts: own, Open: unfinished})
				found[group] = answer.GetAttempts()
				return err
			})
		}
	}
	err := lookups.Wait()
	return slices.Concat(found...), err
}

// Attempt reads one record.
func (m *Manager) Attempt(ctx context.Context, id fsm.ID) (*wire.Attempt, error) {
	answer, err := m.lookup(ctx, id.Coordinator, &wire.Lookup{Attempts: []*wire.Id{id.Wire()}})
	if err != nil {
		return nil, err
	}
	return answer.GetAttempts()[0], nil
}

// participant is nil for one that this node does not know.
func (m *Manager) participant(name string) rm.Participant {
	if layout.IsShard(name) {
		return m.shards.Shard(name)
	}
	if group, decides := layout.DeciderNumber(name); decides {
		return nameKeeper{m.router, group}
	}
	return m.resources.Named(name)
}

// finish tells branches their verdicts. The client need not wait for a shard,
// whose locks keep readers waiting. A database would show it the old rows, so
// finish waits a little for those. It goes on when the caller has left.
func (m *Manager) finish(caller context.Context, attempt *wire.Attempt, branches []*wire.BranchVote) {
	var databases []<-chan struct{}
	for _, branch := range branches {
		verdict := coordinator.VerdictOn(attempt, branch.GetParticipant(), branch.GetNumber())
		participant := m.participant(branch.GetParticipant())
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
