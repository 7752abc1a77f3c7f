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

	"github.com/tidwall/btree"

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
	// The first layer takes the changes, and the others are sealed. Each hides those behind it, and all hide the base.
	// The list is replaced, never changed.
	layers []*layer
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

// layer is changes. A deletion's value is nil.
type layer struct {
	rows  *btree.Map[string, []byte]
	bytes int64
}

func newLayer() *layer { return &layer{rows: btree.NewMap[string, []byte](0)} }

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
	value, found := s.recent.get(key, s.Cache.rowBytes())
	if found {
		s.mu.Unlock()
		return value
	}
	layers, base := s.hold()
	s.mu.Unlock()
	defer base.release()

	for i := 0; i < len(layers) && !found; i++ {
		value, found = layers[i].rows.Get(key)
	}
	if !found {
		value = base.get(key)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent.add(key, value, s.Cache.rowBytes())
	return value
}

// Set implements fsm.Store.
func (s *Store) Set(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	top := s.layers[0]
	top.bytes += rowBytes(key, value)
	if old, replaced := top.rows.Set(key, value); replaced {
		top.bytes -= rowBytes(key, old)
	}
	s.recent.update(key, value, s.Cache.rowBytes())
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
	return s.changes(append([]*layer{{rows: s.layers[0].rows.Copy()}}, s.layers[1:]...))
}

// Seal is Snapshot for Absorb, which then drops those changes from memory. It counts as a write.
func (s *Store) Seal() iter.Seq[*wire.Chunk] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.layers[0].rows.Len() > 0 {
		s.layers = slices.Insert(slices.Clone(s.layers), 0, newLayer())
	}
	return s.changes(s.layers[1:])
}

func (s *Store) changes(layers []*layer) iter.Seq[*wire.Chunk] {
	rows := stack(layers, "", lastKey, noRows)
	if s.base == nil {
		rows = present(rows)
	}
	return fsm.RowChunks(rows, s.base.at())
}

// Reset implements fsm.Store.
func (s *Store) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.layers, s.recent, s.restoring = []*layer{newLayer()}, rowCache{}, s.base != nil
}

// Pressure is the changes since Seal, in multiples of what should gather before the next. That is this
// store's share of the cache, or a number of bytes if that is more.
func (s *Store) Pressure(least int64) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return float64(s.layers[0].bytes) / float64(max(least, s.Cache.changeBytes()))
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
		s.layers, s.base = []*layer{s.layers[0]}, next
	}
	return nil
}
