package txnmgr

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// tickInterval is the grain of cluster time. Each tick is a log entry.
const tickInterval = 250 * time.Millisecond

// Leader serves the coordinator's calls, keeps cluster time and runs recovery,
// while its replica leads. All of it is safe on a deposed leader too.
type Leader struct {
	log    replica.Log
	state  *replica.State[coordinator.Machine]
	logger *slog.Logger
	gate   gate
}

// NewLeader returns the server for a replica, given its log and the state that the log feeds.
func NewLeader(log replica.Log, state *replica.State[coordinator.Machine], logger *slog.Logger) *Leader {
	return &Leader{log: log, state: state, logger: logger}
}

// Serve handles one call.
func (l *Leader) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	var read func(coordinator.Machine) *wire.Result
	switch kind := call.GetKind().(type) {
	case *wire.Call_Command:
		return l.propose(ctx, kind.Command)
	case *wire.Call_Clock:
		// A query too, since a new leader's clock is its snapshot's until it has applied its log.
		read = func(s coordinator.Machine) *wire.Result {
			return &wire.Result{Coordinator: &wire.CoordinatorAnswer{Now: int64(s.Now())}}
		}
	case *wire.Call_Lookup:
		read = func(s coordinator.Machine) *wire.Result { return &wire.Result{Coordinator: s.Lookup(kind.Lookup)} }
	case *wire.Call_Survey:
		read = func(s coordinator.Machine) *wire.Result { return &wire.Result{Survey: s.Survey()} }
	default:
		return nil, fmt.Errorf("the coordinator does not serve %T", kind)
	}
	return replica.Query(ctx, l.log, l.state, read)
}

// propose keeps out of the log what would stop every replica.
func (l *Leader) propose(ctx context.Context, command *wire.Command) (*wire.Result, error) {
	switch kind := command.GetKind().(type) {
	case *wire.Command_Begin, *wire.Command_Renew, *wire.Command_Abort, *wire.Command_Bind, *wire.Command_Unbind, *wire.Command_Dismiss, *wire.Command_Configure:
		return l.log.Propose(ctx, command)
	case *wire.Command_Vote:
		if err := l.gate.pass(ctx, kind.Vote); err != nil {
			return nil, err
		}
		result, err := l.log.Propose(ctx, command)
		if err == nil {
			faults.At(faults.VoteLogged)
		}
		return result, err
	default:
		return nil, fmt.Errorf("the coordinator does not take %T from a driver", kind)
	}
}

// Run does the leader's chores whenever the replica leads, until the context ends. The
// window is how long a commit in a database is remembered once it is confirmed and expired.
func (l *Leader) Run(ctx context.Context, participants []rm.Participant, resources rm.Resources, window time.Duration) {
	replica.WhileLeading(ctx, l.log, func(term context.Context) { l.lead(term, participants, resources, window) })
}

// lead gives each participant a sweep of its own, so that one that is down delays no other.
func (l *Leader) lead(ctx context.Context, participants []rm.Participant, resources rm.Resources, window time.Duration) {
	var sweeps sync.WaitGroup
	for _, participant := range participants {
		s := &sweeper{Leader: l, participant: participant}
		sweeps.Go(func() { s.run(ctx, s.sweep) })
	}
	sweeps.Go(func() { l.keepTime(ctx) })
	type database struct{ resource, identity string }
	running := map[database]context.CancelFunc{}
	for ; ctx.Err() == nil; pace.Pause(ctx, sweepInterval) {
		unbound := maps.Clone(running)
		for _, binding := range replica.Local(l.state, coordinator.Machine.Bindings) {
			key := database{binding.GetResource(), binding.GetIdentity()}
			if delete(unbound, key); running[key] == nil {
				var bound context.Context
				bound, running[key] = context.WithCancel(ctx)
				sweeps.Go(func() { l.sweepDatabase(bound, binding, resources, window) })
			}
		}
		for key, stop := range unbound {
			stop()
			delete(running, key)
		}
	}
	sweeps.Wait()
}

func (l *Leader) keepTime(ctx context.Context) {
	for last := time.Now(); pace.Pause(ctx, tickInterval); {
		elapsed := faults.Since(last)
		last = time.Now()
		tick := &wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(replica.Local(l.state, coordinator.Machine.Now) + elapsed)}}}
		_, _ = l.log.Propose(ctx, tick) // a lost tick only slows cluster time
	}
}
