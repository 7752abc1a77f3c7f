package txnmgr

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// gate keeps votes out of the log while readers hold their databases. It only helps
// their cuts to succeed: a vote that slips past breaks a hold, and its release finds that.
//
// Readers that come together share a round, which ends with their last release, or after api.MaxHold.
// The gate then stays open for as long again, so that readers never have more than half the time.
type gate struct {
	closed atomic.Pointer[round]

	mu      sync.Mutex
	next    *round
	rested  time.Time
	waiting map[fsm.ID]int // the attempts whose votes are at the gate
}

type round struct {
	holds      map[uint64][]string // the resources, by id
	began      time.Time
	start, end chan struct{}
}

// hold returns once a round has begun that has the hold.
func (g *gate) hold(ctx context.Context, hold *wire.Hold) error {
	g.mu.Lock()
	if g.next == nil {
		if g.next = (&round{holds: map[uint64][]string{}, start: make(chan struct{}), end: make(chan struct{})}); g.closed.Load() == nil {
			time.AfterFunc(time.Until(g.rested), g.begin)
		}
	}
	r := g.next
	r.holds[hold.GetId()] = hold.GetResources()
	g.mu.Unlock()
	select {
	case <-r.start:
		return nil
	case <-ctx.Done():
		g.release(hold.GetId())
		return ctx.Err()
	}
}

func (g *gate) begin() {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.next
	if g.next = nil; len(r.holds) == 0 {
		return
	}
	r.began = time.Now()
	g.closed.Store(r)
	close(r.start)
	time.AfterFunc(api.MaxHold, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.finish(r)
	})
}

// finish needs the lock.
func (g *gate) finish(r *round) {
	if !g.closed.CompareAndSwap(r, nil) {
		return
	}
	close(r.end)
	rest := min(time.Since(r.began), api.MaxHold)
	if g.rested = time.Now().Add(rest); g.next != nil {
		time.AfterFunc(rest, g.begin)
	}
}

func (g *gate) release(id uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.next != nil {
		delete(g.next.holds, id)
	}
	if r := g.closed.Load(); r != nil {
		if delete(r.holds, id); len(r.holds) == 0 {
			g.finish(r)
		}
	}
}

// pass waits for the end of the round, if the vote could commit something in one of its resources.
func (g *gate) pass(ctx context.Context, vote *wire.Vote) error {
	r := g.closed.Load()
	if r == nil || !vote.GetClose() || vote.GetRefusal() != nil || !g.enter(r, vote) {
		return nil
	}
	// The vote is still on its way into the log when it leaves the gate.
	time.AfterFunc(api.MaxHold+grace, func() { g.leave(fsm.IDOf(vote.GetAttempt())) })
	select {
	case <-r.end:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g *gate) enter(r *round, vote *wire.Vote) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, resources := range r.holds {
		if slices.ContainsFunc(vote.GetVotes(), func(b *wire.BranchVote) bool { return slices.Contains(resources, b.GetParticipant()) }) {
			if g.waiting == nil {
				g.waiting = map[fsm.ID]int{}
			}
			g.waiting[fsm.IDOf(vote.GetAttempt())]++
			return true
		}
	}
	return false
}

func (g *gate) leave(attempt fsm.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiting[attempt]--; g.waiting[attempt] == 0 {
		delete(g.waiting, attempt)
	}
}

// keeps reports whether an attempt's driver seems silent only because of the gate.
func (g *gate) keeps(attempt fsm.ID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.waiting[attempt] > 0
}
