package kv

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/wire"
)

// Waiting for locks happens here, on the leader and outside the state machine.
// It decides who goes first and nothing else, so a new leader starts afresh.
//
// Conflicts go by age (wait-die): a call waits for younger transactions, and
// for older ones only as long as its patience allows. A waiter holds younger
// Prepares back, so the oldest always gets through.

const (
	// maxWaiters bounds the queue, which every Prepare searches.
	maxWaiters = 4096
	// narrowScan is the most keys that scans return without waiting for a turn.
	narrowScan = 128
	// leadershipCheck is how soon a waiter finds out that its leader is cut off.
	leadershipCheck = 250 * time.Millisecond
)

type waiter struct {
	age     time.Duration
	attempt fsm.ID
	ops     []*wire.Op
	locking bool // it would hold its locks, and so could starve an older waiter

	needs shard.Footprint // worked out on first use

	// Set once it is in the queue.
	arrival uint64
	claims  shard.Footprint // what it holds others back from
	gone    chan struct{}
}

// admit calls try until no lock blocks it, or patience runs out.
func (l *Leader) admit(ctx context.Context, w *waiter, patience *wire.Patience, try func() (*wire.Result, error)) (*wire.Result, error) {
	defer l.queue.leave(w)
	try = l.inTurn(ctx, w.ops, try)
	for start := time.Now(); ; {
		blocked, changed := l.queue.ahead(w)
		if blocked == nil {
			blocked, changed = l.claims.ahead(w.age, w.writesTo)
		}
		if blocked == nil && w.gone != nil {
			// A look at the local state saves an entry that would be blocked again.
			changed = l.state.View(func(s *shard.State) { blocked = s.Blocked(w.attempt, w.needs) })
		}
		if blocked == nil {
			result, err := try()
			if blocked, changed = result.GetEvaluation().GetBlocked(), nil; blocked == nil {
				return result, err
			}
		}
		left := time.Duration(patience.GetTotal())
		if time.Duration(blocked.GetAge()) <= w.age {
			left = min(left, time.Duration(patience.GetForOlder()))
		}
		if left -= time.Since(start); left <= 0 || blocked.GetOwn() || !l.queue.join(w, blocked) {
			return &wire.Result{Evaluation: &wire.Evaluation{Blocked: blocked}}, nil
		}
		if changed != nil {
			l.log.Hurry() // the outcome that frees the lock may be waiting for company
			if err := l.await(ctx, changed, left); err != nil {
				return nil, err
			}
		}
	}
}

// inTurn has broad reads take turns, since a page is counted toward the budget only once it exists.
func (l *Leader) inTurn(ctx context.Context, ops []*wire.Op, try func() (*wire.Result, error)) func() (*wire.Result, error) {
	if !slices.ContainsFunc(ops, func(op *wire.Op) bool { return op.GetKind() == wire.Op_SCAN || op.GetKind() == wire.Op_GET }) {
		return try
	}
	return func() (*wire.Result, error) {
		broad := replica.Local(l.state, func(s *shard.State) bool { return s.ReadsOver(narrowScan, ops) })
		if lease := budget.From(ctx); broad && lease != nil {
			done, err := lease.Build(ctx)
			if err != nil {
				return nil, err
			}
			defer done()
		}
		return try()
	}
}

func (l *Leader) await(ctx context.Context, changed <-chan struct{}, limit time.Duration) error {
	timer := time.NewTimer(min(limit, leadershipCheck))
	defer timer.Stop()
	select {
	case <-changed:
		return ctx.Err()
	case <-timer.C:
		return l.log.ReadBarrier(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// queue holds a shard's waiters, oldest first.
type queue struct {
	mu       sync.Mutex
	waiters  []*waiter
	arrivals uint64
}

func (q *queue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiters) == 0
}

// place is where a waiter stands in the queue, or would.
func (q *queue) place(w *waiter) int {
	arrival := cmp.Or(w.arrival, q.arrivals+1)
	i, _ := slices.BinarySearchFunc(q.waiters, w, func(other, _ *waiter) int {
		return cmp.Or(cmp.Compare(other.age, w.age), cmp.Compare(other.arrival, arrival))
	})
	return i
}

func (w *waiter) footprint() shard.Footprint {
	if w.ops != nil {
		w.needs, w.ops = shard.FootprintOf(w.ops), nil
	}
	return w.needs
}

// ahead finds the nearest older waiter that holds w back, and returns a
// channel that is closed when that one leaves.
func (q *queue) ahead(w *waiter) (*wire.Blocked, <-chan struct{}) {
	if !w.locking {
		return nil, nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, older := range slices.Backward(q.waiters[:q.place(w)]) {
		if key, conflict := older.claims.Conflict(w.footprint()); conflict {
			return &wire.Blocked{Key: key, Age: int64(older.age)}, older.gone
		}
	}
	return nil, nil
}

// join puts a blocked call in the queue, unless that is full.
func (q *queue) join(w *waiter, blocked *wire.Blocked) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if w.gone == nil {
		if len(q.waiters) == maxWaiters {
			return false
		}
		q.waiters = slices.Insert(q.waiters, q.place(w), w)
		q.arrivals++
		w.arrival, w.claims, w.gone = q.arrivals, w.footprint(), make(chan struct{})
	}
	if blocked.GetEscrow() {
		// Adds do not conflict, yet a stream of them would keep this one in doubt for ever.
		w.claims = w.claims.Exclusive(blocked.GetKey())
	}
	return true
}

func (q *queue) leave(w *waiter) {
	if w.gone == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	i := q.place(w)
	q.waiters = slices.Delete(q.waiters, i, i+1)
	close(w.gone)
}
