// Package saga runs sagas on the coordinator's leader. Package fsm/sagas decides every
// move. A Runner makes the tries that are due there, and keeps nothing that its successor needs.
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
	"iter"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// proposeTimeout ends a wait for an entry that may never be answered.
const proposeTimeout = 3 * time.Second

// Dependencies are what a runner makes tries with.
type Dependencies struct {
	Caller  *callout.Caller
	Lanes   *dispatch.Lanes
	Store   *kv.Store
	Manager *txnmgr.Manager
	Clock   *route.Clock
}

// Runner serves the calls about sagas, and runs them, while its replica leads.
type Runner struct {
	log     replica.Log
	state   *replica.State[coordinator.Machine]
	logger  *slog.Logger
	current atomic.Pointer[term] // nil while it does not lead
}

// NewRunner returns the runner for a replica.
func NewRunner(log replica.Log, state *replica.State[coordinator.Machine], logger *slog.Logger) *Runner {
	return &Runner{log: log, state: state, logger: logger}
}

// Run takes over whenever the replica leads, until the context ends.
func (r *Runner) Run(ctx context.Context, with Dependencies) {
	replica.WhileLeading(ctx, r.log, func(ctx context.Context) {
		for ; ctx.Err() == nil; pace.Pause(ctx, dispatch.ProposeRetry) {
			if number := max(1, with.Clock.NewID(0).High); r.announce(ctx, number) == nil {
				r.lead(ctx, with, number)
			}
		}
	})
}

func (r *Runner) announce(ctx context.Context, number uint64) error {
	ctx, cancel := context.WithTimeout(ctx, proposeTimeout)
	defer cancel()
	_, err := r.log.Propose(ctx, &wire.Command{Kind: &wire.Command_Saga{Saga: &wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: number}}}})
	return err
}

// lead follows the sagas' turns until another runner may have taken over.
func (r *Runner) lead(ctx context.Context, with Dependencies, number uint64) {
	ctx, cancel := context.WithCancel(ctx)
	t := r.newTerm(ctx, with)
	r.current.Store(t)
	defer func() { r.current.Store(nil); cancel(); t.Wait() }()
	t.Follow(func(s coordinator.Machine, place uint64) iter.Seq[sagas.Turn] {
		if s.Sagas().LeaderTerm() != number {
			return nil
		}
		return s.Sagas().TurnsAfter(place)
	}, t.take)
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
