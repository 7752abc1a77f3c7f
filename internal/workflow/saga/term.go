package saga

import (
	"context"
	"log/slog"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
)

// term is a runner's state for one term as the leader.
type term struct {
	*dispatch.Term
	Dependencies
	logger *slog.Logger
	// inherited is the last turn from before the term.
	inherited uint64
	callbacks *semaphore.Weighted

	mu sync.Mutex
	// calling has the sagas with a try under way, and for each the next, if one is due already.
	// It waits, so that a compensation does not overtake the action that it undoes.
	calling map[string]*wire.Saga
}

func (r *Runner) newTerm(ctx context.Context, with Dependencies) *term {
	t := &term{Term: &dispatch.Term{Log: r.log, State: r.state, Context: ctx, Lanes: with.Lanes}, Dependencies: with, logger: r.logger,
		callbacks: semaphore.NewWeighted(callbackBytes), calling: map[string]*wire.Saga{}}
	r.state.View(func(s coordinator.Machine) { t.inherited = s.Sagas().Turns() })
	return t
}

func (t *term) take(turn sagas.Turn) {
	if turn.Ended {
		t.Release(turn.Name)
	}
	if turn.Final != "" && turn.Number > t.inherited {
		metrics.SagaEnded(turn.Final)
	}
	if turn.Due != nil && turn.Due.GetStart().GetReservation() == nil { // level 1 shows the TCC reservations too
		t.enqueue(turn.Due)
	}
}

// laneOf names what a saga's due try may have to wait for.
func (t *term) laneOf(saga *wire.Saga) string {
	task, _ := taskOf(saga)
	if task.GetUrl() != "" {
		return callout.Service(task.GetUrl())
	}
	plan, err := t.plan(saga, task)
	if err != nil {
		return "" // the try fails at once, and reports why
	}
	return strings.Join(plan.Shards(), " ")
}

func (t *term) enqueue(saga *wire.Saga) { t.Go(t.laneOf(saga), func() { t.run(saga) }) }

// run makes one try, unless its turn has passed in the queue, and logs how it went.
func (t *term) run(saga *wire.Saga) {
	wanted := replica.Local(t.State, func(s coordinator.Machine) bool { return s.Sagas().Awaits(saga.GetProgress().GetTurn()) })
	if !wanted || !t.claim(saga) {
		return
	}
	_, op := taskOf(saga)
	report := dispatch.Observe(t.Context, saga, op, func(ctx context.Context) *wire.SagaReport { return t.try(ctx, saga) })
	name := saga.GetStart().GetName()
	if t.unclaim(name); report != nil && t.Report(saga, report) {
		t.logger.Warn("a saga keeps failing; see decree saga show", "saga", name, "error", report.GetError())
	}
}

func (t *term) claim(saga *wire.Saga) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	name := saga.GetStart().GetName()
	next, busy := t.calling[name]
	if !busy {
		t.calling[name] = nil
	} else if saga.GetProgress().GetTurn() > next.GetProgress().GetTurn() {
		t.calling[name] = saga
	}
	return !busy
}

func (t *term) unclaim(name string) {
	t.mu.Lock()
	next := t.calling[name]
	delete(t.calling, name)
	t.mu.Unlock()
	if next != nil {
		t.enqueue(next)
	}
}
