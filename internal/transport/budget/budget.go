// Package budget bounds the memory that a node spends on its callers' messages:
// bodies as they arrive and are decoded, and replies from before they are
// assembled until they have left.
//
// Nothing waits for room, since it would hold memory meanwhile. A call that does
// not fit takes the room of callers that have stalled, or else is refused.
package budget

import (
	"container/list"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Bytes is a node's budget.
	Bytes = 256 << 20
	// reserve is kept for leases of up to smallBytes, so that large calls cannot crowd small ones out.
	reserve    = Bytes / 4
	smallBytes = 128 << 10
	// stalledAfter is how long a caller may keep the node waiting while others need the room.
	stalledAfter = time.Second
	// maxBuilding bounds the results that are under construction, and so have no size to count yet.
	maxBuilding = 8
	// turnWait is how long a call waits for its turn to build one, if the queue is longer than one scan of all shards makes it.
	turnWait  = 2 * time.Second
	longQueue = 64
)

// ErrFull is the refusal. Peers send its text, which must not change.
var ErrFull = errors.New("the node has too many requests and unread replies under way; try again later")

// Budget is safe for concurrent use.
type Budget struct {
	building chan struct{}
	queued   atomic.Int32 // for a turn to build

	mu           sync.Mutex // also for all leases and callers
	small, large int        // the sums of the leases of either size
	waiting      list.List  // of the leases that wait for a caller, oldest first
}

// New returns an unused budget. Half of the processors may build results, or Raft's heartbeats would queue behind them.
func New() *Budget {
	return &Budget{building: make(chan struct{}, min(maxBuilding, max(1, runtime.GOMAXPROCS(0)/2)))}
}

// Used is the sum of all leases.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.small + b.large
}

// count adds a lease of that size, or with the sign -1 takes it out.
func (b *Budget) count(sign, bytes int) {
	if bytes <= smallBytes {
		b.small += sign * bytes
	} else {
		b.large += sign * bytes
	}
}

// fits reports whether there is room for one more lease.
func (b *Budget) fits(bytes int) bool {
	within := b.small+b.large+bytes <= Bytes
	if bytes <= smallBytes {
		return within || b.small+bytes <= reserve
	}
	// A call that is nearly alone always fits, or the largest that the limits allow might never be served.
	return within && b.large+bytes <= Bytes-reserve || b.large <= Bytes/16
}

// makeRoom hangs up on stalled callers until a lease fits, and reports whether it does.
func (b *Budget) makeRoom(asking *Lease, bytes int) bool {
	for !b.fits(bytes) {
		caller := b.stalled(asking, bytes > smallBytes && b.large+bytes > Bytes-reserve)
		if caller == nil {
			return false
		}
		b.drop(caller)
		go caller.hangUp()
	}
	return true
}

// stalled returns the caller that has kept a lease waiting for longest, if that is too long.
func (b *Budget) stalled(asking *Lease, onlyLarge bool) *Caller {
	for place := b.waiting.Front(); place != nil; place = place.Next() {
		switch l := place.Value.(*Lease); {
		case time.Since(l.since) < stalledAfter:
			return nil
		case l != asking && (!onlyLarge || l.bytes > smallBytes):
			return l.caller
		}
	}
	return nil
}

func (b *Budget) drop(caller *Caller) {
	caller.gone = true
	for place := b.waiting.Front(); place != nil && caller.awaited > 0; {
		l := place.Value.(*Lease)
		if place = place.Next(); l.caller == caller {
			l.refused = true
			l.close()
		}
	}
}

// Caller is a connection or a stream, whose other end may stop sending or reading.
type Caller struct {
	budget  *Budget
	hangUp  func()
	awaited int // by so many leases
	gone    bool
}

// Caller takes a function that frees all that waits for the caller.
func (b *Budget) Caller(hangUp func()) *Caller { return &Caller{budget: b, hangUp: hangUp} }

// Close ends the leases that wait for the caller, now or later.
func (c *Caller) Close() {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.budget.drop(c)
}
