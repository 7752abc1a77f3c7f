package txnmgr

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// tickInterval is the grain of cluster time. Each tick is a log entry.
const tickInterval = 250 * time.Millisecond

// Leader serves a deciding group's calls, keeps its time and runs recovery,
// while its replica leads. All of it is safe on a deposed leader too.
type Leader struct {
	log    replica.Log
	state  *replica.State[coordinator.Machine]
	logger *slog.Logger
	gate   gate
	// settling is until when no attempt is staged, for a backup.
	settling atomic.Pointer[time.Time]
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
	case *wire.Call_Cut:
		return &wire.Result{}, l.settle(ctx)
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
	case *wire.Command_Stage:
		if until := l.settling.Load(); until != nil && time.Now().Before(*until) && len(kind.Stage.GetMembers()) > 0 {
			return &wire.Result{Coordinator: &wire.CoordinatorAnswer{Attempts: []*wire.Attempt{{Id: kind.Stage.GetAttempt()}}}}, nil
		}
		return l.log.Propose(ctx, command)
	case *wire.Command_Begin, *wire.Command_Renew, *wire.Command_Abort, *wire.Command_Bind, *wire.Command_Unbind, *wire.Command_Dismiss, *wire.Command_Configure:
		return l.log.Propose(ctx, command)
	case *wire.Command_Vote, *wire.Command_Conclude:
		if err := l.gate.pass(ctx, command.GetVote()); err != nil {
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

// Recovery is what a deciding group's leader finishes branches with.
type Recovery struct {
	// Group is the group's number.
	Group  uint32
	Router *route.Router
	Shards rm.Shards

	// The rest is for the coordinator alone.
	Services  []rm.Participant
	Resources rm.Resources
	// Window is how long a commit in a database is remembered once it is confirmed and expired.
	Window time.Duration
}

// Run does the leader's chores whenever the replica leads, until the context ends.
func (l *Leader) Run(ctx context.Context, with Recovery) {
	replica.WhileLeading(ctx, l.log, func(term context.Context) { l.lead(term, with) })
}

// participants lists all that may have branches of the group's attempts, but for the databases.
func (r Recovery) participants() []rm.Participant {
	all := append(r.Shards.Participants(), r.Services...)
	for group := uint32(1); r.Group == 0 && group < r.Router.Layout().GetDeciders(); group++ {
		all = append(all, nameKeeper{r.Router, group})
	}
	return all
}

// lead gives each participant a sweep of its own, so that one that is down delays no other.
func (l *Leader) lead(ctx context.Context, with Recovery) {
	var sweeps sync.WaitGroup
	if with.Group == 0 {
		sweeps.Go(func() { l.keepTime(ctx) })
	} else {
		sweeps.Go(func() { l.followTime(ctx, with.Router.Clock()) })
	}
	type swept struct{ name, identity string }
	running := map[swept]context.CancelFunc{}
	for ; ctx.Err() == nil; pace.Pause(ctx, sweepInterval) {
		gone := maps.Clone(running)
		keep := func(key swept, sweep func(context.Context)) {
			if delete(gone, key); running[key] == nil {
				var life context.Context
				life, running[key] = context.WithCancel(ctx)
				sweeps.Go(func() { sweep(life) })
			}
		}
		keep(swept{}, func(ctx context.Context) {
			s := &sweeper{Leader: l, Recovery: with, participant: nameKeeper{with.Router, with.Group}}
			s.run(ctx, s.concludeStaged)
		})
		for _, participant := range with.participants() {
			keep(swept{name: participant.Name()}, func(ctx context.Context) {
				s := &sweeper{Leader: l, Recovery: with, participant: participant}
				s.run(ctx, s.sweep)
			})
		}
		for _, binding := range replica.Local(l.state, coordinator.Machine.Bindings) {
			keep(swept{binding.GetResource(), binding.GetIdentity()}, func(ctx context.Context) { l.sweepDatabase(ctx, binding, with.Resources, with.Window) })
		}
		for key, stop := range gone {
			stop()
			delete(running, key)
		}
		l.sweepRemoved(ctx, with.Router.Layout())
	}
	sweeps.Wait()
}

// sweepRemoved logs once that a shard which is gone is owed no commit, past or future.
func (l *Leader) sweepRemoved(ctx context.Context, latest *wire.Layout) {
	for _, group := range layout.Removed(latest) {
		if replica.Local(l.state, func(s coordinator.Machine) uint64 { return s.LastSweep(group).GetCommits() }) != math.MaxUint64 {
			_, _ = l.log.Propose(ctx, &wire.Command{Kind: &wire.Command_Swept{Swept: &wire.Swept{Participant: group, Commits: math.MaxUint64}}}) // or else next time
		}
	}
}

// followTime is for the other deciding groups. Their drivers' commands carry the time too, so it logs little under load.
func (l *Leader) followTime(ctx context.Context, clock *route.Clock) {
	for pace.Pause(ctx, 2*tickInterval) {
		if now := clock.Seen(); now > replica.Local(l.state, coordinator.Machine.Now) {
			_, _ = l.log.Propose(ctx, &wire.Command{Now: int64(now), Kind: &wire.Command_Tick{Tick: &wire.Tick{}}}) // or else next time
		}
	}
}

func (l *Leader) keepTime(ctx context.Context) {
	for last := time.Now(); pace.Pause(ctx, tickInterval); {
		elapsed := faults.Since(last)
		last = time.Now()
		tick := &wire.Command{Kind: &wire.Command_Tick{Tick: &wire.Tick{To: int64(replica.Local(l.state, coordinator.Machine.Now) + elapsed)}}}
		_, _ = l.log.Propose(ctx, tick) // a lost tick only slows cluster time
	}
}
