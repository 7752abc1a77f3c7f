package replica

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// entriesPerTrip weighs a command's wait for its entry against the processor time that each entry takes.
	entriesPerTrip = 8
	// maxInFlight leaves room for replies that are late, and is below what a pipeline holds.
	maxInFlight = entriesPerTrip * 3 / 2
	// minSpacing is a few syncs long.
	minSpacing = 2 * time.Millisecond
)

// flight paces a leader's entries. With a majority nearby, one is on its way at a time, and the commands
// that gather meanwhile share the next. With a distant one they are spread over the round trip.
type flight struct {
	turn chan struct{} // holds a token while no entry may start
	// landed has a channel for each of the latest entries, which is closed with its result. It belongs to whoever has the turn.
	landed []chan struct{}
}

// takeTurn waits until another entry may start.
func (f *flight) takeTurn(ctx context.Context) error { return f.enter(ctx, maxInFlight-1) }

// hold waits until no entry is on its way, and keeps the turn.
func (f *flight) hold(ctx context.Context) error { return f.enter(ctx, 0) }

func (f *flight) enter(ctx context.Context, inFlight int) error {
	select {
	case f.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	for len(f.landed) > inFlight {
		select {
		case <-f.landed[0]:
			f.landed = slices.Delete(f.landed, 0, 1)
		case <-ctx.Done():
			f.endTurn()
			return ctx.Err()
		}
	}
	return nil
}

func (f *flight) endTurn() { <-f.turn }

// launch ends the turn in which an entry has started, once that has its result or its share of the round trip has passed.
// Close does not wait for await: a shutdown may leave a future open.
func (f *flight) launch(trip time.Duration, await func()) {
	landed, endTurn := make(chan struct{}), sync.OnceFunc(f.endTurn)
	f.landed = append(f.landed, landed)
	go func() {
		if trip >= farAway {
			defer time.AfterFunc(max(minSpacing, trip/entriesPerTrip), endTurn).Stop()
		}
		await()
		close(landed)
		endTurn()
	}()
}
