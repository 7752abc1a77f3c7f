package kv

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// An optimistic transaction that keeps losing claims what it reads, and younger writers then wait for it. Like the
// queue, claims are in the leader's memory and only decide who goes first: the commit still checks the reads.
// Only the younger waits, so no circle forms, and the oldest gets through.

// Past these limits, which bound the work of each write and the leader's memory, nothing more is claimed.
const (
	maxClaims       = 1024
	maxClaimedBytes = 64 << 20
)

type claim struct {
	age      time.Duration
	keys     map[string]bool
	prefixes []string
	bytes    int
	lapse    *time.Timer
	gone     chan struct{}
}

func (c *claim) covers(key string) bool {
	return c.keys[key] || slices.ContainsFunc(c.prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// meets reports whether the claim has something that an operation reads.
func (c *claim) meets(op *wire.Op) bool {
	if found := c.covers(op.GetKey()); found || op.GetKind() != wire.Op_SCAN {
		return found
	}
	under := func(key string) bool { return strings.HasPrefix(key, op.GetKey()) }
	for key := range c.keys {
		if under(key) {
			return true
		}
	}
	return slices.ContainsFunc(c.prefixes, under)
}

type claims struct {
	count   atomic.Int32
	mu      sync.RWMutex
	byOwner map[uint64]*claim
	byAge   []*claim
	bytes   int
}

// take adds to an owner's claim, and starts its lease again.
func (cs *claims) take(lock *wire.Lock) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byOwner[lock.GetOwner()]
	if c == nil {
		if len(cs.byAge) == maxClaims || lock.GetAction() == api.LockRequest_renew { // that may have come after the release
			return
		}
		c = &claim{age: time.Duration(lock.GetAge()), keys: map[string]bool{}, gone: make(chan struct{})}
		c.lapse = time.AfterFunc(api.LockLease, func() { cs.drop(lock.GetOwner()) })
		if cs.byOwner == nil {
			cs.byOwner = map[uint64]*claim{}
		}
		cs.byOwner[lock.GetOwner()], cs.byAge = c, slices.Insert(cs.byAge, len(cs.olderThan(c.age)), c)
		cs.count.Add(1)
	}
	c.lapse.Reset(api.LockLease)
	for _, op := range lock.GetOps() {
		const overhead = 64
		key, size := op.GetKey(), len(op.GetKey())+overhead
		switch scan := op.GetKind() == wire.Op_SCAN; {
		case cs.bytes+size > maxClaimedBytes:
			return
		case !scan && !c.keys[key]:
			c.keys[key] = true
		case scan && len(c.prefixes) < api.MaxScans && !slices.Contains(c.prefixes, key):
			c.prefixes = append(c.prefixes, key)
		default:
			continue
		}
		c.bytes, cs.bytes = c.bytes+size, cs.bytes+size
	}
}

func (cs *claims) drop(owner uint64) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if c := cs.byOwner[owner]; c != nil {
		delete(cs.byOwner, owner)
		cs.byAge, cs.bytes = slices.DeleteFunc(cs.byAge, func(each *claim) bool { return each == c }), cs.bytes-c.bytes
		cs.count.Add(-1)
		c.lapse.Stop()
		close(c.gone)
	}
}

// olderThan needs the lock.
func (cs *claims) olderThan(age time.Duration) []*claim {
	i, _ := slices.BinarySearchFunc(cs.byAge, age, func(c *claim, age time.Duration) int { return cmp.Compare(c.age, age) })
	return cs.byAge[:i]
}

// ahead finds the nearest older claim in which find finds a key, and returns a channel that is closed when that one goes.
func (cs *claims) ahead(age time.Duration, find func(*claim) (string, bool)) (*wire.Blocked, <-chan struct{}) {
	if cs.count.Load() == 0 {
		return nil, nil
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	for _, c := range slices.Backward(cs.olderThan(age)) {
		if key, found := find(c); found {
			return &wire.Blocked{Key: key, Age: int64(c.age)}, c.gone
		}
	}
	return nil, nil
}

func (w *waiter) writesTo(c *claim) (string, bool) {
	for key := range w.footprint().Written() {
		if c.covers(key) {
			return key, true
		}
	}
	return "", false
}

// lock returns, for a take, once no older owner has any of it. Two owners that both went on to write would only fail each other.
func (l *Leader) lock(ctx context.Context, lock *wire.Lock) error {
	if !l.log.Leading() {
		return replica.ErrNotLeader
	}
	if lock.GetAction() == api.LockRequest_release {
		l.claims.drop(lock.GetOwner())
		return nil
	}
	for l.claims.take(lock); lock.GetAction() == api.LockRequest_take; l.claims.take(&wire.Lock{Owner: lock.GetOwner(), Age: lock.GetAge()}) {
		blocked, gone := l.claims.ahead(time.Duration(lock.GetAge()), func(c *claim) (string, bool) { return "", slices.ContainsFunc(lock.GetOps(), c.meets) })
		if blocked == nil {
			// This entry comes behind those of the writers that are past the claim already.
			return l.log.Record(ctx, nil, true)
		}
		if err := l.await(ctx, gone, leadershipCheck); err != nil {
			return err
		}
	}
	return nil
}

// Lock has the shards claim what the request reads for an owner, or let go of it.
func (p *Plan) Lock(ctx context.Context, owner uint64, age time.Duration, action api.LockRequest_Action) *wire.Refusal {
	return p.following(ctx, func() *wire.Refusal {
		_, refusal := p.pass(ctx, func(each *part) *wire.Call {
			return &wire.Call{Kind: &wire.Call_Lock{Lock: &wire.Lock{Owner: owner, Age: int64(age), Ops: each.ops, Action: action}}}
		})
		return refusal
	})
}
