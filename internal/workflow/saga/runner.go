// Package saga runs sagas, and delivers the verdicts of TCC reservations, on the
// coordinator's leader. Package fsm/sagas decides every move. A Runner makes the
// tries that are due there, and keeps nothing that its successor needs.
//
// Invariants:
//   - A runner logs its reign before it calls anything, and makes each try once.
//     So the log knows when a refusal answers the only request that was ever sent.
//   - A saga has one call under way at a time, and a goroutine only for that.
//   - Each service and each set of shards has a lane of its own, so that a slow one delays no other.
package saga

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

const (
	// proposeRetry is the pause before a failed proposal is made again.
	proposeRetry = 50 * time.Millisecond
	// proposeTimeout ends a wait for an entry that may never be answered.
	proposeTimeout = 3 * time.Second
	// turnsPerView bounds how long a new leader's look at every saga keeps the log waiting.
	turnsPerView = 4096
)

// Means is what a runner makes tries with.
type Means struct {
	Caller  *callout.Caller
	Store   *kv.Store
	Manager *txnmgr.Manager
	Clock   *route.Clock
}

// Runner serves the calls about sagas, and runs them, while its replica leads.
type Runner struct {
	log     replica.Log
	state   *replica.State[coordinator.Machine]
	logger  *slog.Logger
	current atomic.Pointer[reign] // nil while it does not lead
}

// NewRunner returns the runner for a replica.
func NewRunner(log replica.Log, state *replica.State[coordinator.Machine], logger *slog.Logger) *Runner {
	return &Runner{log: log, state: state, logger: logger}
}

// Run takes over whenever the replica leads, until the context ends.
func (r *Runner) Run(ctx context.Context, means Means) {
	replica.WhileLeading(ctx, r.log, func(ctx context.Context) {
		for ; ctx.Err() == nil; pace.Pause(ctx, proposeRetry) {
			number := max(1, rand.Uint64())
			if r.propose(ctx, &wire.SagaCommand{Kind: &wire.SagaCommand_Reign{Reign: number}}) == nil {
				r.rule(ctx, means, number)
			}
		}
	})
}

func (r *Runner) propose(ctx context.Context, command *wire.SagaCommand) error {
	ctx, cancel := context.WithTimeout(ctx, proposeTimeout)
	defer cancel()
	_, err := r.log.Propose(ctx, logged(command))
	return err
}

func logged(command *wire.SagaCommand) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Saga{Saga: command}}
}

// rule follows the sagas' turns until another runner may have taken over.
func (r *Runner) rule(ctx context.Context, means Means, number uint64) {
	ctx, cancel := context.WithCancel(ctx)
	g := newReign(ctx, r, means)
	r.state.View(func(s coordinator.Machine) { g.inherited = s.Sagas().Turns() })
	r.current.Store(g)
	defer func() { r.current.Store(nil); cancel(); g.workers.Wait() }()
	var turns []sagas.Turn
	for place, ours := uint64(0), true; ctx.Err() == nil; turns = turns[:0] {
		changed := r.state.View(func(s coordinator.Machine) {
			ours = s.Sagas().Reign() == number
			for turn := range s.Sagas().TurnsAfter(place) {
				if turns, place = append(turns, turn), turn.Number; len(turns) == turnsPerView {
					break
				}
			}
		})
		if !ours {
			return
		}
		if g.take(turns); len(turns) == turnsPerView {
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Serve implements route.Server.
func (r *Runner) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	g := r.current.Load()
	if g == nil {
		return nil, replica.ErrNotLeader
	}
	answer, err := g.serve(ctx, call.GetSaga())
	if err != nil {
		return nil, fmt.Errorf("sagas: %w", err)
	}
	return &wire.Result{Saga: answer}, nil
}

// Ask has the runner on the coordinator's leader serve a call.
func Ask(ctx context.Context, router *route.Router, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	result, err := router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Saga{Saga: call}})
	return result.GetSaga(), err
}
