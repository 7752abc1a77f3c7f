package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/rm"
)

// Confirm lists a resource's branches as the ground for a vote: the replicas that the database's settings wait
// for have each of them. Like a commit, it waits for those. Callers that wait together share a listing and its
// heartbeat, and must not change it.
func (c *Catalog) Confirm(ctx context.Context, name, identity string) (rm.Listing, error) {
	resource, bound := c.Known(name)
	if !bound || resource.Primary == nil || resource.Binding.GetIdentity() != identity {
		var err error
		if resource, err = c.Find(ctx, name); err != nil {
			return rm.Listing{}, err
		}
	}
	if resource.Primary == nil { // level 1 has no heartbeat, so no caller at level 2 may get this listing
		return resource.List(ctx)
	}
	shared, _ := c.confirmations.LoadOrStore(name, newSharedListing())
	var stalled error
	for {
		listing, err := shared.(*sharedListing).get(ctx, name, resource.ListReplicated)
		if errors.Is(err, ErrUnacknowledged) {
			if stalled = err; pace.Pause(ctx, followPoll) {
				continue
			}
		}
		if err != nil && ctx.Err() != nil {
			err = cmp.Or(stalled, err)
		}
		return listing, err
	}
}

// sharedListing lists one at a time. A listing serves every caller that came before it began.
type sharedListing struct {
	begun atomic.Uint64
	turn  chan struct{} // guards the rest, and serves waiters in order

	number  uint64
	listing rm.Listing
	err     error
}

func newSharedListing() *sharedListing { return &sharedListing{turn: make(chan struct{}, 1)} }

func (s *sharedListing) get(ctx context.Context, name string, list func(context.Context) (rm.Listing, error)) (rm.Listing, error) {
	tooEarly := s.begun.Load()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return rm.Listing{}, fmt.Errorf("%s or its synchronous standby has not answered: %w", name, ctx.Err())
	}
	if s.number > tooEarly {
		return s.listing, s.err
	}
	number := s.begun.Add(1)
	listing, err := list(ctx)
	if err == nil || ctx.Err() == nil { // one caller's deadline is not the others'
		s.number, s.listing, s.err = number, listing, err
	}
	return listing, err
}
