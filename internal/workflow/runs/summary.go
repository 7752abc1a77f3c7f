package runs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
)

const (
	// workerSilence is how long a worker counts as live after a call.
	workerSilence = 5 * time.Second
	// maxWorkers is how many a leader keeps track of. It serves the others all the same.
	maxWorkers = 4096
	shownTypes = 16
)

// census is what a leader has seen of its workers and its queues. It is only for show.
type census struct {
	mu      sync.Mutex
	workers map[string]*worker
	heads   map[string]head // by type
}

type worker struct {
	build          string
	types          []string
	polls          int // under way
	runs           int
	heard, renewed time.Time
}

// head is the run that is first in a queue.
type head struct {
	serial uint64
	since  time.Time
}

// polling counts a worker as live, until a little after done is called.
func (c *census) polling(request *api.PollWorkflowsRequest) (done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.workers[request.GetWorker()]
	if w == nil {
		c.forgetSilent()
		if w = (&worker{}); len(c.workers) < maxWorkers {
			c.workers[request.GetWorker()] = w
		}
	}
	w.build, w.types, w.polls = request.GetBuild(), request.GetTypes(), w.polls+1
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		w.polls, w.heard = w.polls-1, time.Now()
	}
}

func (c *census) renewing(request *api.RenewWorkflowsRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.workers[request.GetWorker()]; w != nil {
		w.runs, w.heard, w.renewed = len(request.GetLeases()), time.Now(), time.Now()
	}
}

func (c *census) forgetSilent() {
	maps.DeleteFunc(c.workers, func(_ string, w *worker) bool { return w.polls == 0 && time.Since(w.heard) > workerSilence })
}

// summarize takes a view for each type, so as not to keep the log waiting.
func (t *term) summarize(ctx context.Context) (*api.WorkflowSummary, error) {
	if err := t.Log.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	summary, serving := &api.WorkflowSummary{}, map[string]uint32{}
	summary.Workers = t.census.list(serving)
	var types []string
	t.view(func(s *workflow.State) { types = s.Types() })
	for _, kind := range types {
		t.view(func(s *workflow.State) {
			each := s.Summarize(kind, time.Now().UnixMilli())
			each.StalledMs, each.Workers = uint64(t.census.stalled(s, kind).Milliseconds()), serving[kind]
			summary.Types = append(summary.Types, each)
		})
	}
	return summary, nil
}

// list also counts the workers of each type.
func (c *census) list(serving map[string]uint32) (workers []*api.WorkflowSummary_Worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetSilent()
	for _, name := range slices.Sorted(maps.Keys(c.workers)) {
		w := c.workers[name]
		for _, kind := range w.types {
			serving[kind]++
		}
		if time.Since(w.renewed) > api.WorkflowLease { // with no lease it has nothing to renew
			w.runs = 0
		}
		if len(workers) < api.MaxListedWorkers {
			workers = append(workers, &api.WorkflowSummary_Worker{Name: name, Build: w.build, Runs: uint32(w.runs),
				Types: slices.Sorted(slices.Values(w.types))[:min(len(w.types), shownTypes)]})
		}
	}
	return workers
}

func (c *census) stalled(s *workflow.State, kind string) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.heads[kind]
	names, first, _ := s.Waiting(workflow.Queue{Type: kind}, before.serial, 1)
	switch {
	case len(names) == 0:
		c.heads[kind] = head{serial: first}
	case first != before.serial || before.since.IsZero():
		c.heads[kind] = head{first, time.Now()}
	default:
		return time.Since(before.since)
	}
	return 0
}
