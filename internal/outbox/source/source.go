// Package source reads outboxes: tables in SQL databases, and the shards' own.
//
// There is no cursor. Every read starts at the first event, in one snapshot, so
// a transaction that commits late is not skipped, and an event is never read
// without those of its aggregate that committed before it.
package source

import (
	"context"
	"errors"
	"time"

	"github.com/decree/decree/internal/wire"
)

// BatchEvents is the most that one read returns. It also ends at api.MaxPageBytes.
const BatchEvents = 1000

// ErrGone means that an event was not there to be moved.
var ErrGone = errors.New("the event is no longer in the outbox")

// Source is one outbox. Read and Remove are for one goroutine; the rest may run beside them.
type Source interface {
	// Read returns the first events, but for those of some aggregates.
	Read(ctx context.Context, skip []string) (Batch, error)
	// Remove drops events, unless they are gone.
	Remove(context.Context, []*wire.Pending) error
	// DeadLetter moves an event, of which it needs no payload, and tells where to.
	DeadLetter(ctx context.Context, event *wire.Pending, why string) (place string, _ error)
	Count(context.Context) (Backlog, error)
	Close()
}

// Batch is the start of an outbox, in order.
type Batch struct {
	Events []*wire.Pending
	// More means that it may not be all.
	More bool
}

// Backlog is what an outbox holds.
type Backlog struct {
	Events uint64
	// Oldest is the age of the first.
	Oldest time.Duration
}

func sequencesOf(events []*wire.Pending) []int64 {
	sequences := make([]int64, len(events))
	for i, pending := range events {
		sequences[i] = pending.GetSequence()
	}
	return sequences
}
