package replica

import (
	"context"
	"errors"
)

// Frozen is a group's state at one moment, taken on its leader.
type Frozen struct {
	Image
	// Release lets new entries through. It happens by itself after an election time-out.
	Release func()
	Log     Log
	// Moved reports whether the replica has applied an entry since.
	Moved func() bool
}

// Freeze takes the state, and holds new entries back so that it is likely to stay the latest.
func (g *Group) Freeze(ctx context.Context) (*Frozen, error) {
	// A new leader's ReadBarrier takes an entry, which the hold would keep out.
	if err := g.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(g.life, func() { cancel(ErrClosed) })()
	if g.flight.hold(ctx) != nil {
		return nil, context.Cause(ctx)
	}
	hold, release := context.WithTimeout(context.Background(), g.config.ElectionTimeout)
	context.AfterFunc(hold, g.flight.endTurn)
	// The index comes first: an entry that slips in between then fails Seal.
	index := g.applier.position()
	return &Frozen{Image: imageOf(g.config.Machine, g.config.Rows), Release: release, Log: g,
		Moved: func() bool { return g.applier.position() != index }}, nil
}

// Seal returns nil if the group's state was still the frozen one when it was called.
func (f *Frozen) Seal(ctx context.Context) error {
	defer f.Release()
	if err := f.Log.ReadBarrier(ctx); err != nil {
		return err
	}
	if f.Moved() {
		return errors.New("the group has moved on")
	}
	return nil
}
