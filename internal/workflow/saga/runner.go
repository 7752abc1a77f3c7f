// Package saga is the worker of the built-in type of workflow, on each shard's leader. Package fsm/sagas decides
// every move. A Runner makes the tries that are due there, and keeps nothing that its successor needs.
//
// Invariants:
//   - A runner logs a number for its term before it calls anything, and makes each try once.
//     So the log knows when a refusal answers the only request that was ever sent.
//   - A saga has one call under way at a time, and a goroutine only for that.
//   - Each service and each set of shards has a lane of its own, so that a slow one delays no other.
package saga

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/internal/workflow/runs"
)

// proposeTimeout ends a wait for an entry that may never be answered.
const proposeTimeout = 3 * time.Second

// Calls is what all of a node's runners call services with.
type Calls struct {
	caller    *callout.Caller
	lanes     *dispatch.Lanes
	callbacks *semaphore.Weighted
}

// NewCalls takes the lanes of all who share the caller.
func NewCalls(caller *callout.Caller, lanes *dispatch.Lanes) Calls {
	return Calls{caller, lanes, semaphore.NewWeighted(callbackBytes)}
}

// Runner serves the calls about a shard's sagas, and makes their tries, while its replica leads.
type Runner struct {
	// runs fires their timers, and has the shard.
	runs    *runs.Leader
	calls   Calls
	logger  *slog.Logger
	current atomic.Pointer[term] // nil while it does not lead
}

// NewRunner returns the runner for a replica.
func NewRunner(leader *runs.Leader, calls Calls) *Runner {
	return &Runner{runs: leader, calls: calls, logger: leader.Logger}
}

// Run takes over whenever the replica leads, until the context ends.
func (r *Runner) Run(ctx context.Context) {
	replica.WhileLeading(ctx, r.runs.Log, func(ctx context.Context) {
		// The first pause keeps a simulated number from being drawn in any order with the id of a try that the last term's end lets through.
		for pause := time.Microsecond; pace.Pause(ctx, pause); pause = dispatch.ProposeRetry {
			if replica.Local(r.runs.State, (*shard.State).Level) < fsm.Level2 || r.runs.Settings() == nil {
				continue
			}
			if number := max(1, r.runs.Clock.NewID(0).High); r.announce(ctx, number) == nil {
				r.lead(ctx, number)
			}
		}
	})
}

func (r *Runner) announce(ctx context.Context, number uint64) error {
	ctx, cancel := context.WithTimeout(ctx, proposeTimeout)
	defer cancel()
	_, err := r.propose(ctx, "", &wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: number}})
	return err
}

func (r *Runner) op(name string, command *wire.SagaCommand) *wire.SagaOp {
	return &wire.SagaOp{Name: name, Kind: &wire.SagaOp_Command{Command: command}, AtMs: time.Now().UnixMilli(), Retention: r.runs.Settings().GetNameRetention()}
}

// lockPause is between two looks at a run that a transaction holds.
const lockPause = 5 * time.Millisecond

// propose logs a command, once no transaction holds its saga.
func (r *Runner) propose(ctx context.Context, name string, command *wire.SagaCommand) (*wire.SagaAnswer, error) {
	for {
		if err := r.untilFresh(ctx); err != nil {
			return nil, err
		}
		result, err := r.runs.Log.Propose(ctx, &wire.Command{Now: int64(r.runs.Now()), Kind: &wire.Command_RunSaga{RunSaga: r.op(name, command)}})
		if result.GetSaga().GetObjection() != wire.SagaAnswer_LOCKED {
			return result.GetSaga(), err
		}
		if err := r.until(ctx, func(s *shard.State) bool { return !s.Runs().Busy(api.SagaPrefix + name) }); err != nil {
			return nil, fmt.Errorf("a transaction holds the saga: %w", err)
		}
	}
}

func (r *Runner) untilFresh(ctx context.Context) error {
	if r.runs.Fresh() {
		return nil
	}
	if err := r.until(ctx, func(*shard.State) bool { return r.runs.Fresh() }); err != nil {
		return fmt.Errorf("the shard's leader has not heard from the coordinator: %w", err)
	}
	return nil
}

// until waits for this replica's state to pass a test, while it leads.
func (r *Runner) until(ctx context.Context, passes func(*shard.State) bool) error {
	for pause := lockPause; !replica.Local(r.runs.State, passes); pause = min(2*pause, dispatch.ProposeRetry) {
		if !pace.Pause(ctx, pause) {
			return ctx.Err()
		}
		if !r.runs.Log.Leading() {
			return replica.ErrNotLeader
		}
	}
	return nil
}

// lead follows the sagas' turns until another runner may have taken over.
func (r *Runner) lead(ctx context.Context, number uint64) {
	ctx, cancel := context.WithCancel(ctx)
	t := r.newTerm(ctx)
	r.current.Store(t)
	defer func() { r.current.Store(nil); cancel(); t.Wait() }()
	t.follow(number)
}

// Takes implements route.Handler.
func (*Runner) Takes(call *wire.Call) bool { return call.GetSaga() != nil }

// Serve implements route.Server.
func (r *Runner) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	t := r.current.Load()
	if t == nil {
		return nil, replica.ErrNotLeader
	}
	answer, err := t.serve(ctx, call.GetSaga())
	if err != nil {
		return nil, fmt.Errorf("sagas: %w", err)
	}
	return &wire.Result{Saga: answer}, nil
}
