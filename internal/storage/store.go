// Package storage keeps a state machine's rows on disk. It is the only package that knows Pebble.
//
// Changes gather in memory, and reach the disk when their replica takes a snapshot: all at once, and with that
// snapshot's index. Until then the Raft log is what makes them durable, so Pebble writes no log of its own.
//
// Invariants:
//   - The tables on disk are the rows as they were at one entry of the log, which they name.
//   - A read that fails gives no rows, and sets Err for good. Whoever reads checks that before anything leaves the node.
package storage

import (
	"errors"
	"iter"
	"log/slog"
	"slices"
	"sync"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Config describes a Store.
type Config struct {
	// Dir is made when the first rows come.
	Dir string
	// Owner is stored with the rows, so that another replica's do not pass for these.
	Owner    uint32
	Cache    *Cache
	ReadOnly bool
	// Fail is told the first error of a read, or of Pebble's own work. It must not block.
	Fail   func(error)
	Logger *slog.Logger
}

// Store implements fsm.Store.
type Store struct {
	*tables

	mu sync.Mutex
	// The first layer takes the changes, and the others are frozen. Each hides those behind it, and all hide the base.
	// The list is replaced, never changed.
	layers []*layer
	sealed int      // how many of the last the next Absorb has
	base   *version // nil until there are rows on disk
	// restoring hides the base, from Reset to Absorb. A machine that restores itself must find the store empty, as it would one in memory.
	restoring bool
	recent    rowCache
}

// hold returns what a read goes by. The caller has the lock.
func (s *Store) hold() ([]*layer, *version) {
	if s.restoring {
		return s.layers, nil
	}
	return s.layers, s.base.hold()
}

// Open opens a store, which is empty if its directory is missing.
func Open(config Config) (*Store, error) {
	s := &Store{tables: newTables(config), layers: []*layer{newLayer()}}
	var err error
	if s.base, err = s.open(); err != nil {
		return nil, errors.Join(s.describe(err), s.Close())
	}
	return s, nil
}

// Index is the entry up to which the disk has the rows, or 0.
func (s *Store) Index() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.base.at()
}

// Get implements fsm.Store.
func (s *Store) Get(key string) []byte {
	s.mu.Lock()
	var value []byte
	found := false
	if worthCaching(key) {
		if value, found = s.recent.get(key, s.Cache.rowBytes()); found {
			s.mu.Unlock()
			return value
		}
	}
	layers, base := s.hold()
	s.mu.Unlock()
	defer base.release()

	for i := 0; i < len(layers) && !found; i++ {
		value, found = layers[i].rows[key]
	}
	if !found {
		value = base.get(key)
	}
	if worthCaching(key) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.recent.add(key, value, s.Cache.rowBytes())
	}
	return value
}

// Set implements fsm.Store.
func (s *Store) Set(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.layers[0].set(key, value); worthCaching(key) {
		s.recent.update(key, value, s.Cache.rowBytes())
	}
}

// Ascend implements fsm.Store.
func (s *Store) Ascend(from, to string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		s.mu.Lock()
		layers, base := s.hold()
		s.mu.Unlock()
		defer base.release()
		present(stack(layers, from, to, base.ascend(from, to)))(yield)
	}
}

// Snapshot implements fsm.Store. It has the changes since Index; Pinned.Whole adds the rest.
func (s *Store) Snapshot() iter.Seq[*wire.Chunk] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.freeze()
}

// Seal is Snapshot for Absorb, which then drops those changes from memory. It counts as a write.
func (s *Store) Seal() iter.Seq[*wire.Chunk] {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes := s.freeze()
	s.sealed = len(s.layers) - 1
	return changes
}

func (s *Store) freeze() iter.Seq[*wire.Chunk] {
	if len(s.layers[0].rows) > 0 {
		s.layers = slices.Insert(slices.Clone(s.layers), 0, newLayer())
	}
	rows := stack(s.layers[1:], "", lastKey, noRows)
	if s.base == nil {
		rows = present(rows)
	}
	return fsm.RowChunks(rows, s.base.at())
}

// Reset implements fsm.Store.
func (s *Store) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.layers, s.sealed, s.recent, s.restoring = []*layer{newLayer()}, 0, rowCache{}, s.base != nil
}

// Pressure is the changes since Seal, in multiples of what should gather before the next. That is this
// store's share of the cache, or a number of bytes if that is more.
func (s *Store) Pressure(least int64) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	const manyLayers = 16 // each backup and digest adds one, which a read may have to look into
	since, bytes := s.layers[:len(s.layers)-s.sealed], int64(0)
	for _, l := range since {
		bytes += l.bytes
	}
	return max(float64(bytes)/float64(max(least, s.Cache.changeBytes())), float64(len(since)-1)/manyLayers)
}

// Absorb makes the disk have the rows of the snapshot at an index, unless it has. They are the last Seal's, or
// a snapshot's that is restored after a Reset. A crash leaves all of them there, or none, and so does a chunk that is not rows.
func (s *Store) Absorb(index uint64, chunks iter.Seq[*wire.Chunk]) error {
	stands, next := s.Index(), (*version)(nil)
	if index != stands {
		var err error
		if next, err = s.ingest(stands, index, chunks); err != nil {
			return s.describe(err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.restoring || s.base == nil { // it has found rows missing that are there now
		s.restoring, s.recent = false, rowCache{}
	}
	if index != stands {
		s.base.release()
		s.layers, s.sealed, s.base = slices.Clone(s.layers[:len(s.layers)-s.sealed]), 0, next
	}
	return nil
}
