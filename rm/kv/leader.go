package kv

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/wire"
)

// Leader serves a shard's calls while its replica leads.
type Leader struct {
	log    replica.Log
	state  *replica.State[*shard.State]
	queue  queue
	claims claims
	// awaiting counts the reads of snapshots that wait for an outcome.
	awaiting atomic.Int32
}

// NewLeader returns the server for a replica, given its log and the state that the log feeds.
func NewLeader(log replica.Log, state *replica.State[*shard.State]) *Leader {
	return &Leader{log: log, state: state}
}

// Serve handles one call.
func (l *Leader) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	command := call.GetCommand()
	propose := func() (*wire.Result, error) { return l.log.Propose(ctx, command) }
	switch {
	case command.GetPrepare() != nil:
		prepare := command.GetPrepare()
		if err := l.awaitThaw(ctx, prepare.GetOps(), call.GetPatience()); err != nil {
			return nil, err
		}
		result, err := l.admit(ctx, &waiter{age: time.Duration(prepare.GetAge()), ops: prepare.GetOps(),
			attempt: fsm.IDOf(prepare.GetBranch().GetAttempt()), locking: true}, call.GetPatience(), propose)
		if err == nil {
			faults.At(faults.ShardPrepared)
		}
		return result, err
	case command.GetExecute().GetGiveUp() != nil:
		return propose()
	case command.GetExecute() != nil:
		execute := command.GetExecute()
		if err := l.awaitThaw(ctx, execute.GetOps(), call.GetPatience()); err != nil {
			return nil, err
		}
		return l.admit(ctx, &waiter{age: time.Duration(execute.GetAge()), ops: execute.GetOps()}, call.GetPatience(), propose)
	case call.GetOutcomes() != nil:
		err := l.finish(ctx, call.GetOutcomes())
		if err == nil {
			faults.At(faults.ShardFinished)
		}
		return &wire.Result{}, err
	case call.GetRead() != nil:
		return l.read(ctx, call)
	case call.GetSnapshotRead() != nil:
		answer, err := l.readSnapshot(ctx, call.GetSnapshotRead(), time.Duration(call.GetPatience().GetTotal()))
		return &wire.Result{Evaluation: answer}, err
	case call.GetLock() != nil:
		return &wire.Result{}, l.lock(ctx, call.GetLock())
	case call.GetClock() != nil:
		return replica.Query(ctx, l.log, l.state, func(s *shard.State) *wire.Result { return &wire.Result{Evaluation: s.Clock()} })
	case call.GetRecall() != nil:
		return replica.Query(ctx, l.log, l.state, func(s *shard.State) *wire.Result { return &wire.Result{Evaluation: s.Recall(call.GetRecall())} })
	case command.GetDelivered() != nil || command.GetAdvance() != nil || command.GetFence() != nil:
		return propose()
	case call.GetOutbox().GetPeek() != nil:
		// A deposed leader's events are committed and in order too, so a guess will do.
		if !l.log.Leading() {
			return nil, replica.ErrNotLeader
		}
		return replica.Local(l.state, func(s *shard.State) *wire.Result { return &wire.Result{Outbox: s.Peek(call.GetOutbox().GetPeek())} }), nil
	case call.GetSurvey() != nil:
		return replica.Query(ctx, l.log, l.state, func(s *shard.State) *wire.Result { return &wire.Result{Survey: s.Survey()} })
	default:
		return nil, fmt.Errorf("a shard does not serve %T", call.GetKind())
	}
}

// awaitThaw keeps a command for frozen slots out of the log, which would refuse it. One that may hold locks elsewhere
// does not wait: the move may be waiting for a transaction that needs those.
func (l *Leader) awaitThaw(ctx context.Context, ops []*wire.Op, patience *wire.Patience) error {
	var until time.Time
	for {
		frozen := false
		changed := l.state.View(func(s *shard.State) { frozen = s.Freezes(ops) })
		if frozen && until.IsZero() {
			until = time.Now().Add(time.Duration(min(patience.GetTotal(), patience.GetForOlder())))
		}
		if !frozen || time.Until(until) <= 0 {
			return nil
		}
		if err := l.await(ctx, changed, time.Until(until)); err != nil {
			return err
		}
	}
}

// read confirms once: every later state of this replica was the shard's at some
// moment since the call arrived.
func (l *Leader) read(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	if err := l.log.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	read := call.GetRead()
	return l.admit(ctx, &waiter{age: time.Duration(read.GetAge()), ops: read.GetOps()}, call.GetPatience(),
		func() (*wire.Result, error) {
			return &wire.Result{Evaluation: replica.Local(l.state, func(s *shard.State) *wire.Evaluation { return s.Read(read) })}, nil
		})
}
