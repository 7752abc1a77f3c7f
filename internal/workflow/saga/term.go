package saga

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
	"google.golang.org/protobuf/proto"
)

const (
	// bytesPerView bounds how long a new leader's look at every due try keeps the log waiting.
	bytesPerView = 256 << 10
	// idlePause is how soon a shard with no saga under way notices one that it has not started itself.
	idlePause = 250 * time.Millisecond
)

// term is a runner's state for one term as the leader.
type term struct {
	*Runner
	dispatch.Tries
	started chan struct{}

	mu sync.Mutex
	// calling has the sagas with a try under way, and for each the next, if one is due already.
	// It waits, so that a compensation does not overtake the action that it undoes.
	calling map[string]due
}

// due is a try that waits in a lane. It has no more of its saga, since there may be many.
type due struct {
	name, lane string
	turn       uint64
}

func (r *Runner) newTerm(ctx context.Context) *term {
	return &term{Runner: r, Tries: dispatch.Tries{Context: ctx, Lanes: r.calls.lanes}, started: make(chan struct{}, 1), calling: map[string]due{}}
}

func (t *term) nudge() {
	select {
	case t.started <- struct{}{}:
	default:
	}
}

// follow queues each due try, once and in order, until the term ends or the log has another number.
func (t *term) follow(number uint64) {
	var place, completed, compensated uint64
	t.runs.State.View(func(s *shard.State) { _, completed, compensated = s.Runs().SagaTotals() })
	idle := time.NewTicker(idlePause)
	defer idle.Stop()
	for t.Context.Err() == nil {
		var found []*wire.Saga
		var deposed, busy bool
		room := bytesPerView
		changed := t.runs.State.View(func(s *shard.State) {
			if deposed = s.Runs().Runner() != number; deposed {
				return
			}
			for turn, name := range s.Runs().CallsAfter(place) {
				saga := s.Runs().Defined(name)
				if found, place, room = append(found, saga), turn, room-proto.Size(saga); room <= 0 {
					break
				}
			}
			wereCompleted, wereCompensated := completed, compensated
			busy, completed, compensated = s.Runs().SagaTotals()
			metrics.SagasEnded(completed-wereCompleted, compensated-wereCompensated)
		})
		if deposed {
			return
		}
		for _, saga := range found {
			t.enqueue(due{saga.GetStart().GetName(), t.laneOf(saga), saga.GetProgress().GetTurn()})
		}
		if room <= 0 {
			continue
		}
		if !busy {
			changed = nil // or every transaction would wake it
		}
		select {
		case <-changed:
		case <-t.started:
		case <-idle.C:
		case <-t.Context.Done():
		}
	}
}

// defined is as in workflow.State.
func (t *term) defined(name string) *wire.Saga {
	return replica.Local(t.runs.State, func(s *shard.State) *wire.Saga { return s.Runs().Defined(name) })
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

func (t *term) enqueue(try due) { t.Go(try.lane, func() { t.run(try) }) }

// run makes one try, unless its turn has passed in the queue, and logs how it went.
func (t *term) run(try due) {
	var saga *wire.Saga
	t.runs.State.View(func(s *shard.State) {
		if s.Runs().Awaits(try.turn) {
			saga = s.Runs().Defined(try.name)
		}
	})
	if saga == nil || !t.claim(try) {
		return
	}
	_, op := taskOf(saga)
	report := dispatch.Observe(t.Context, saga, op, func(ctx context.Context) *wire.SagaReport { return t.try(ctx, saga) })
	if t.unclaim(try.name); report != nil {
		t.report(saga, report)
	}
}

func reporting(report *wire.SagaReport) *wire.SagaCommand {
	return &wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: report}}
}

// report logs how a try went, unless the term ends first.
func (t *term) report(saga *wire.Saga, report *wire.SagaReport) {
	name, stuck := saga.GetStart().GetName(), dispatch.Address(report, saga)
	for _, err := t.propose(t.Context, name, reporting(report)); err != nil && pace.Pause(t.Context, dispatch.ProposeRetry); {
		_, err = t.propose(t.Context, name, reporting(report))
	}
	if stuck && t.Context.Err() == nil {
		t.logger.Warn("a saga keeps failing; see decree saga show", "saga", name, "error", report.GetError())
	}
}

func (t *term) claim(try due) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	next, busy := t.calling[try.name]
	if !busy {
		t.calling[try.name] = due{}
	} else if try.turn > next.turn {
		t.calling[try.name] = try
	}
	return !busy
}

func (t *term) unclaim(name string) {
	t.mu.Lock()
	next := t.calling[name]
	delete(t.calling, name)
	t.mu.Unlock()
	if next.turn != 0 {
		t.enqueue(next)
	}
}
