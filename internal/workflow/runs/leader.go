// Package runs is what a shard's leader does for workflows: it gives runs to workers, notices when those fall
// silent, fires timers and schedules, delivers turns, and holds the calls that wait.
//
// None of it is needed for safety, which rests on the fences of package fsm/workflow. So each term starts
// afresh, and gives every lease its full time again.
package runs

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// Leader implements route.Handler.
type Leader struct {
	Log   replica.Log
	State *replica.State[*shard.State]
	Clock *route.Clock
	// Commits serves the shard's transactions.
	Commits route.Server
	// Now is the latest cluster time that this node knows of.
	Now func() time.Duration
	// Fresh reports whether it has heard of that lately. A saga's move at a stale time would cut its next sleep or time-out short.
	Fresh func() bool
	// Store and Manager are for its own transactions.
	Store   *kv.Store
	Manager *txnmgr.Manager
	// Sending is how many turns it has on their way at a time.
	Sending int
	Logger  *slog.Logger
	// Settings gives the latest that this node has heard of, or nil.
	Settings func() *wire.Settings

	term atomic.Pointer[term]
}

// term is one spell as leader.
type term struct {
	*Leader
	over     <-chan struct{}
	leases   leases
	watchers watchers
	// claiming lets one poll at a time choose runs, so that none logs a claim in vain. It guards places.
	claiming chan struct{}
	places   map[workflow.Queue]uint64
	offers   offers
	census   census
	// These two wake deliver and runSchedules. The latter has nothing to do before the time in nextSchedule, unless a schedule changes.
	posted, rescheduled chan struct{}
	nextSchedule        atomic.Int64
}

// Run leads whenever the replica does, until the context ends.
func (l *Leader) Run(ctx context.Context) {
	replica.WhileLeading(ctx, l.Log, func(ctx context.Context) {
		t := &term{Leader: l, over: ctx.Done(), claiming: make(chan struct{}, 1), places: map[workflow.Queue]uint64{},
			leases: leases{heard: map[uint64]time.Duration{}}, watchers: watchers{byName: map[string][]watcher{}, toggled: make(chan struct{}, 1)},
			offers: offers{byType: map[string][]*offer{}},
			census: census{workers: map[string]*worker{}, heads: map[string]head{}}, posted: make(chan struct{}, 1), rescheduled: make(chan struct{}, 1)}
		l.term.Store(t)
		defer l.term.Store(nil)
		var work sync.WaitGroup
		work.Go(t.follow)
		work.Go(func() { t.deliver(ctx) })
		work.Go(func() { t.runSchedules(ctx) })
		t.tick(ctx)
		work.Wait()
	})
}

// view returns a channel that is closed at the shard's next change.
func (l *Leader) view(read func(*workflow.State)) <-chan struct{} {
	return l.State.View(func(s *shard.State) { read(s.Runs()) })
}

// Takes implements route.Handler.
func (*Leader) Takes(call *wire.Call) bool { return call.GetRun() != nil || loneStart(call) != nil }

// Serve implements route.Handler.
func (l *Leader) Serve(ctx context.Context, call *wire.Call) (_ *wire.Result, err error) {
	if op := loneStart(call); op != nil {
		return l.start(ctx, call, op)
	}
	t, answer := l.term.Load(), &wire.RunAnswer{}
	if t == nil {
		return nil, replica.ErrNotLeader
	}
	switch kind := call.GetRun().GetKind().(type) {
	case *wire.RunCall_Get_:
		answer.Workflow, answer.Locked, err = t.get(ctx, kind.Get)
	case *wire.RunCall_History:
		answer.History, err = query(ctx, l, (*workflow.State).History, kind.History)
	case *wire.RunCall_List:
		answer.List, err = query(ctx, l, (*workflow.State).List, kind.List)
	case *wire.RunCall_Poll:
		answer.Poll, err = t.poll(ctx, kind.Poll)
	case *wire.RunCall_Renew:
		answer.Renew, err = t.renew(ctx, kind.Renew)
	case *wire.RunCall_Records:
		return l.Log.Propose(ctx, &wire.Command{Now: int64(l.Now()), Kind: &wire.Command_RunRecords{RunRecords: kind.Records}})
	case *wire.RunCall_Summary:
		answer.Summary, err = t.summarize(ctx)
	case *wire.RunCall_Schedules:
		answer.Schedules, err = query(ctx, l, schedulePage, kind.Schedules)
	case *wire.RunCall_Schedule:
		answer.Schedules, err = query(ctx, l, oneSchedule, kind.Schedule)
	default:
		err = fmt.Errorf("a shard does not serve %T", kind)
	}
	return &wire.Result{Run: answer}, err
}

// Await returns once a run has ended or is gone, or the wait is over. The state is then at least as new as the call.
func (l *Leader) Await(ctx context.Context, get *wire.RunCall_Get) error {
	t := l.term.Load()
	if t == nil {
		return replica.ErrNotLeader
	}
	_, _, err := t.get(ctx, get)
	return err
}

func query[Request, Response any](ctx context.Context, l *Leader, read func(*workflow.State, Request) Response, request Request) (Response, error) {
	return replica.Query(ctx, l.Log, l.State, func(s *shard.State) Response { return read(s.Runs(), request) })
}
