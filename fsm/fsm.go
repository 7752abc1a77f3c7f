// Package fsm holds what the replicated state machines share.
//
// A state machine is plain data and functions: no I/O, clock, randomness or
// goroutine. The same commands in the same order give the same state and the
// same results on every replica. Every command is safe to apply twice, so a
// sender that is unsure sends it again.
//
// Messages that go into a machine or come out of one are never changed again,
// by either side.
//
// It is no stable interface: other modules should import only client and api.
package fsm

import (
	"errors"
	"fmt"
	"iter"

	"github.com/decree/decree/internal/wire"
)

// A feature level is a set of commands, and the rules by which they apply.
const (
	// Level1 is the first release's. Its messages carry no level.
	Level1 = 1
	// Level2 follows databases through fail-overs, and keeps the bulk of the state in a Store.
	Level2 = 2
	// Features is the highest level that this build can apply.
	Features = Level2
)

// ErrUnreadable marks a command or snapshot that this build does not
// understand. Skipping it would fork the state, so the node has to stop.
var ErrUnreadable = errors.New("damaged, or written by a newer version of Decree")

// Machine is the state of one group.
type Machine interface {
	// Apply runs a command. An error means that the state is no longer to be trusted.
	Apply(*wire.Command) (*wire.Result, error)
	// Snapshot freezes the state at once, in time that does not grow with the
	// data. The chunks may be read while later commands apply. They end with those of its Store.
	Snapshot() iter.Seq[*wire.Chunk]
	// Restore replaces the state with a snapshot's.
	Restore(iter.Seq[*wire.Chunk]) error
}

// CheckLevel refuses a level whose commands this build does not know.
func CheckLevel(level uint32) error {
	if level > Features {
		return fmt.Errorf("feature level %d is %w", level, ErrUnreadable)
	}
	return nil
}

// StoredLevel is a level as messages carry it.
func StoredLevel(level uint32) uint32 {
	if level == Level1 {
		return 0
	}
	return level
}

// Chunks of a snapshot end at whichever of these comes first, so that writing
// and reading one takes little memory beside the state.
const (
	chunkRecords = 1024
	chunkBytes   = 1 << 20
)

// Batches groups records into slices that fit a chunk.
func Batches[T any](records iter.Seq[T], size func(T) int) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		var batch []T
		bytes := 0
		for record := range records {
			batch = append(batch, record)
			if bytes += size(record); len(batch) == chunkRecords || bytes >= chunkBytes {
				if !yield(batch) {
					return
				}
				batch, bytes = nil, 0
			}
		}
		if len(batch) > 0 {
			yield(batch)
		}
	}
}

// Map yields what convert makes of each element, as that is read.
func Map[From, To any](all iter.Seq[From], convert func(From) To) iter.Seq[To] {
	return func(yield func(To) bool) {
		all(func(each From) bool { return yield(convert(each)) })
	}
}

// Concat yields the elements of one sequence after another.
func Concat[T any](sequences ...iter.Seq[T]) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, sequence := range sequences {
			for each := range sequence {
				if !yield(each) {
					return
				}
			}
		}
	}
}

// Concat2 is Concat for pairs.
func Concat2[K, V any](sequences ...iter.Seq2[K, V]) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, sequence := range sequences {
			for key, value := range sequence {
				if !yield(key, value) {
					return
				}
			}
		}
	}
}

// SplitAt passes chunks on up to the first that is wanted. It returns that one, and it with all behind it, to be read once before stop.
// It returns nil if there is none, or if pass has had enough.
func SplitAt(chunks iter.Seq[*wire.Chunk], wanted, pass func(*wire.Chunk) bool) (first *wire.Chunk, rest iter.Seq[*wire.Chunk], stop func()) {
	next, stop := iter.Pull(chunks)
	chunk, more := next()
	for more && !wanted(chunk) {
		if !pass(chunk) {
			return nil, Concat[*wire.Chunk](), stop
		}
		chunk, more = next()
	}
	return chunk, func(yield func(*wire.Chunk) bool) {
		for more && yield(chunk) {
			chunk, more = next()
		}
	}, stop
}

// First is SplitAt the first chunk.
func First(chunks iter.Seq[*wire.Chunk]) (first *wire.Chunk, all iter.Seq[*wire.Chunk], stop func()) {
	return SplitAt(chunks, func(*wire.Chunk) bool { return true }, nil)
}
