// Package source reads outboxes: tables in SQL databases, and the shards' own.
//
// There is no cursor. Every read starts at the first event, in one snapshot, so
// a transaction that commits late is not skipped, and an event is never read
// without those of its aggregate that committed before it.
package source

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/internal/wire"
)

// BatchEvents is the most that one read returns. It also ends at api.MaxPageBytes.
const BatchEvents = 1000

// ErrGone means that an event was not there to be moved.
var ErrGone = errors.New("the event is no longer in the outbox")

// ErrReplaced means that what was read so far must not be removed, since other events may go by its keys now.
var ErrReplaced = errors.New("the database has another server, so the table is read anew")

// Source is one outbox. Read and Remove are for one goroutine; the rest may run beside them.
type Source interface {
	// Read returns the first events, but for those of some aggregates.
	Read(ctx context.Context, skip []string) (Batch, error)
	// Remove drops events, unless they are gone. It waits for no row: the error is Undeleted if only some stay.
	Remove(context.Context, []*wire.Pending) error
	// DeadLetter moves an event, of which it needs no payload, and tells where to.
	DeadLetter(ctx context.Context, event *wire.Pending, why string) (place string, _ error)
	Count(context.Context) (Backlog, error)
	Close()
}

// Undeleted has the events that Remove has left, each with the reason. That is nil if it had no time to try.
type Undeleted map[*wire.Pending]error

func (u Undeleted) Error() string { return fmt.Sprintf("%d events were not deleted", len(u)) }

// Batch is the start of an outbox, or the first event of each aggregate there, in order.
type Batch struct {
	Events []*wire.Pending
	// Unfit has the events that must not be sent as they were read, each with the reason.
	Unfit map[*wire.Pending]error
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
