package runs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

const (
	// queues is what polls watch. No run has this name.
	queues = ""
	// lockPatience is how long a look at a run waits for a transaction that holds it.
	lockPatience = time.Second
)

// watchers is the calls that wait, by the run that they wait for. Were each to watch the shard, every entry would wake them all.
type watchers struct {
	mu     sync.Mutex
	byName map[string][]chan struct{}
	joined chan struct{}
}

func nudge(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func nudgeIfChanged(wake chan struct{}, seen *uint64, count uint64) {
	if *seen != count {
		*seen = count
		nudge(wake)
	}
}

// watch returns a channel that is nudged after each later change to a run.
func (w *watchers) watch(name string) (_ <-chan struct{}, leave func()) {
	wake := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.byName) == 0 {
		nudge(w.joined)
	}
	w.byName[name] = append(w.byName[name], wake)
	return wake, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.byName[name] = slices.DeleteFunc(w.byName[name], func(other chan struct{}) bool { return other == wake }); len(w.byName[name]) == 0 {
			delete(w.byName, name)
		}
	}
}

// wake nudges those who watch these names, or else all. It reports whether anybody watches.
func (w *watchers) wake(names []string, onlyThese bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !onlyThese {
		for name := range w.byName {
			names = append(names, name)
		}
	}
	for _, name := range names {
		for _, wake := range w.byName[name] {
			nudge(wake)
		}
	}
	return len(w.byName) > 0
}

// follow wakes the watchers until the term ends. With none, it does not look at the shard.
func (t *term) follow() {
	var mark, queued, posted uint64
	var names []string
	for {
		complete := false
		changed := t.view(func(s *workflow.State) {
			names = names[:0]
			nudgeIfChanged(t.posted, &posted, s.Posted()) // sooner than the next tick would
			if mark, complete = s.Touched(mark, func(name string) { names = append(names, name) }); s.Queued() != queued {
				names, queued = append(names, queues), s.Queued()
			}
		})
		if !t.watchers.wake(names, complete) {
			changed = t.watchers.joined
		}
		select {
		case <-changed:
		case <-t.over:
			return
		}
	}
}

// await returns at a nudge or at a time. It fails if the call or the term ends first.
func (t *term) await(ctx context.Context, wake <-chan struct{}, until time.Time) error {
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-wake:
	case <-timer.C:
	case <-t.over:
		return replica.ErrNotLeader
	case <-ctx.Done():
	}
	return ctx.Err()
}

// get reports locked if a transaction may have changed the run, and has not let go of it in time.
func (t *term) get(ctx context.Context, get *wire.RunCall_Get) (w *api.Workflow, locked bool, _ error) {
	start := time.Now()
	var touched <-chan struct{}
	if get.GetWait() > 0 {
		var leave func()
		touched, leave = t.watchers.watch(get.GetName())
		defer leave()
	}
	for confirmed := false; ; {
		changed := t.view(func(s *workflow.State) { w, locked = s.Get(get.GetName()) })
		own := get.GetStarted() != "" && w.GetId() == get.GetStarted()
		if !own && !confirmed {
			if err := t.Log.ReadBarrier(ctx); err != nil {
				return nil, false, err
			}
			confirmed = true
			continue
		}
		wake, patience := touched, time.Duration(get.GetWait())
		if locked && !own {
			wake, patience = changed, max(patience, lockPatience) // a branch that rolls back touches nothing
		}
		if w.Ended() || w == nil && !locked || time.Since(start) >= patience {
			return w, locked, nil
		}
		if err := t.await(ctx, wake, start.Add(patience)); err != nil {
			return nil, false, err
		}
	}
}
