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
	byName map[string][]watcher
	// toggled is nudged when the first one comes and when the last one leaves.
	toggled chan struct{}
}

type watcher struct {
	wake chan struct{}
	what change
}

// change is what has become of a run. Each includes those before it.
type change uint8

const (
	anyChange change = iota
	// itsEnd is also its expiry.
	itsEnd
)

type touch struct {
	name string
	what change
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

// watch returns a channel that is nudged after each later such change to a run.
func (w *watchers) watch(name string, what change) (_ <-chan struct{}, leave func()) {
	wake := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.byName) == 0 {
		nudge(w.toggled)
	}
	w.byName[name] = append(w.byName[name], watcher{wake, what})
	return wake, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.byName[name] = slices.DeleteFunc(w.byName[name], func(other watcher) bool { return other.wake == wake }); len(w.byName[name]) == 0 {
			delete(w.byName, name)
		}
		if len(w.byName) == 0 { // or whether follow sees one more change would depend on the order of goroutines
			nudge(w.toggled)
		}
	}
}

// wake nudges those who watch for these changes, or else all. It reports whether anybody watches.
func (w *watchers) wake(touches []touch, onlyThese bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !onlyThese {
		for name := range w.byName {
			touches = append(touches, touch{name, itsEnd})
		}
	}
	for _, each := range touches {
		for _, watcher := range w.byName[each.name] {
			if watcher.what <= each.what {
				nudge(watcher.wake)
			}
		}
	}
	return len(w.byName) > 0
}

// follow wakes the watchers until the term ends. With none, and no run that may end and give up its turn, it does not look at the shard.
func (t *term) follow() {
	var mark, queued, posted uint64
	var touches []touch
	note := func(name string, over bool) {
		if touches = append(touches, touch{name, anyChange}); over {
			touches[len(touches)-1].what = itsEnd
		}
	}
	for {
		complete, held := false, false
		changed := t.view(func(s *workflow.State) {
			touches, held = touches[:0], s.Held()
			nudgeIfChanged(t.posted, &posted, s.Posted()) // sooner than the next tick would
			if mark, complete = s.Touched(mark, note); s.Queued() != queued {
				touches, queued = append(touches, touch{queues, anyChange}), s.Queued()
			}
		})
		if !t.watchers.wake(touches, complete) && !held {
			changed = nil
		}
		select {
		case <-changed:
		case <-t.watchers.toggled:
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
		touched, leave = t.watchers.watch(get.GetName(), itsEnd)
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
