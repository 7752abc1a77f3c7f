package budget

import (
	"container/list"
	"context"
	"time"
)

// Lease is one call's share of the budget. Once it is refused anything, it is refused all growth.
type Lease struct {
	budget *Budget
	cancel func()

	bytes           int
	parts           map[string]int
	refused, closed bool

	// Set while it waits for a caller.
	caller *Caller
	since  time.Time
	place  *list.Element
}

// Lease returns an empty lease. A refusal calls cancel, which is to end the call as if its caller had left.
func (b *Budget) Lease(cancel func()) *Lease { return &Lease{budget: b, cancel: cancel} }

type leaseKey struct{}

// With returns a context whose work counts toward a lease.
func With(ctx context.Context, l *Lease) context.Context {
	return context.WithValue(ctx, leaseKey{}, l)
}

// From returns a context's lease. The node's own work, such as recovery, has none.
func From(ctx context.Context) *Lease {
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// Resize sets the lease's size. Shrinking never fails.
func (l *Lease) Resize(bytes int) error { return l.change(func() int { return bytes }) }

// Grow adds to the lease.
func (l *Lease) Grow(bytes int) error { return l.change(func() int { return l.bytes + bytes }) }

// Cover grows the lease to at least this size.
func (l *Lease) Cover(bytes int) error { return l.change(func() int { return max(l.bytes, bytes) }) }

// CoverPart is Cover for a named part of the lease, so that what a retry fetches again counts once.
func (l *Lease) CoverPart(name string, bytes int) error {
	return l.change(func() int {
		if l.parts == nil {
			l.parts = map[string]int{}
		}
		more := max(0, bytes-l.parts[name])
		l.parts[name] += more
		return l.bytes + more
	})
}

func (l *Lease) change(size func() int) error {
	l.budget.mu.Lock()
	fits := l.resize(size())
	l.budget.mu.Unlock()
	if !fits {
		return l.Refuse()
	}
	return nil
}

func (l *Lease) resize(bytes int) bool {
	if l.closed {
		return !l.refused // work that outlives its call is the node's own
	}
	b, held := l.budget, l.bytes
	b.count(-1, held)
	l.bytes = 0 // making room may close this lease too
	fits := bytes <= held || !l.refused && b.makeRoom(l, bytes)
	if l.closed {
		return false
	}
	if l.bytes = held; fits {
		l.bytes = bytes
	}
	b.count(1, l.bytes)
	return fits
}

// Refuse ends the call for want of room, here or on a peer, and returns ErrFull.
func (l *Lease) Refuse() error {
	l.budget.mu.Lock()
	l.refused = true
	l.budget.mu.Unlock()
	l.cancel()
	return ErrFull
}

// Refused reports whether the call has been denied room.
func (l *Lease) Refused() bool {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	return l.refused
}

// Build waits for a turn to make a result that may be large. The caller must not wait for locks until it calls done.
func (l *Lease) Build(ctx context.Context) (done func(), _ error) {
	l.budget.queued.Add(1)
	defer l.budget.queued.Add(-1)
	for {
		select {
		case l.budget.building <- struct{}{}:
			return func() { <-l.budget.building }, nil
		case <-time.After(turnWait):
			if l.budget.queued.Load() > longQueue {
				return nil, l.Refuse()
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Await notes that only the caller keeps the lease from moving on, by sending or by reading.
func (l *Lease) Await(caller *Caller) {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	switch l.resume(); {
	case l.closed:
	case caller.gone:
		l.refused = true
		l.close()
	default:
		caller.awaited++
		l.caller, l.since, l.place = caller, time.Now(), l.budget.waiting.PushBack(l)
	}
}

// Progress notes that the caller is slow, but has not stalled.
func (l *Lease) Progress() {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	if l.caller != nil {
		l.since = time.Now()
		l.budget.waiting.MoveToBack(l.place)
	}
}

// Resume ends an Await.
func (l *Lease) Resume() {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.resume()
}

func (l *Lease) resume() {
	if l.caller != nil {
		l.budget.waiting.Remove(l.place)
		l.caller.awaited--
		l.caller, l.place = nil, nil
	}
}

// Close gives the room back. It may be called more than once.
func (l *Lease) Close() {
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.close()
}

func (l *Lease) close() {
	l.resume()
	l.budget.count(-1, l.bytes)
	l.bytes, l.closed = 0, true
}
