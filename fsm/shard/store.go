package shard

import (
	"encoding/binary"
	"iter"
	"math"
	"strings"

	"github.com/tidwall/btree"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

const (
	// itemOverhead is what a key counts toward the quota beside its own bytes and its value's.
	itemOverhead = 96
	// maxTombstoneBytes keeps the last 30,000 or so deletions of short keys. A
	// version older than all of them is taken for stale, which is safe.
	maxTombstoneBytes = 4 << 20
	// maxCheckedBytes is what one request's checks of scans may read from the disk, while the log waits.
	maxCheckedBytes = 256 << 20
)

// store holds the committed keys, and knows when each last changed.
//
// A version counts the shard's commits. A deleted key leaves a tombstone with the
// version of its deletion, so that a key that was missing, written and deleted
// again does not look unchanged.
type store struct {
	version uint64 // of the latest commit; starts at 1, since 0 means none
	rows    fsm.Store
	bytes   int64
	// checkable is maxCheckedBytes from level 2.
	checkable int64

	tombstones     *btree.Map[string, uint64]
	tombstoneOrder *btree.BTreeG[tombstone]
	tombstoneBytes int64
	tombstoneFloor uint64 // the newest deletion whose tombstone is gone
}

type item struct {
	value   []byte
	version uint64
}

func (it item) row() []byte {
	return append(binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen32+len(it.value)), it.version), it.value...)
}

func itemOf(row []byte) (_ item, ok bool) {
	version, n := binary.Uvarint(row)
	return item{row[max(n, 0):], version}, n > 0
}

type tombstone struct {
	version uint64
	key     string
}

func newStore(rows fsm.Store) store {
	older := func(a, b tombstone) bool { return a.version < b.version || a.version == b.version && a.key < b.key }
	return store{
		version:        1,
		checkable:      math.MaxInt64,
		rows:           rows,
		tombstones:     btree.NewMap[string, uint64](0),
		tombstoneOrder: btree.NewBTreeGOptions(older, btree.Options{NoLocks: true}),
	}
}

func itemBytes(key string, valueBytes int) int64 {
	return int64(len(key) + valueBytes + itemOverhead)
}

// commit applies one transaction's writes under a new version.
func (s *store) commit(writes []*wire.Item) {
	if len(writes) == 0 {
		return
	}
	s.version++
	for _, write := range writes {
		if write.GetMissing() {
			s.delete(write.GetKey())
		} else {
			s.set(write.GetKey(), item{write.GetValue(), s.version})
		}
	}
	for s.tombstoneBytes > maxTombstoneBytes {
		oldest, _ := s.tombstoneOrder.Min()
		s.exhume(oldest.key)
		s.tombstoneFloor = oldest.version
	}
}

func (s *store) get(key string) (_ item, found bool) { return itemOf(s.rows.Get(fsm.KeyTable + key)) }

// within yields the keys of a span that has no end. Each value is lent until the next.
func (s *store) within(r span) iter.Seq2[string, item] {
	return func(yield func(string, item) bool) {
		for key, row := range s.rows.Ascend(fsm.KeyTable+r.start(), fsm.After(fsm.KeyTable+r.prefix)) {
			if it, _ := itemOf(row); !yield(key[len(fsm.KeyTable):], it) {
				return
			}
		}
	}
}

func (s *store) set(key string, it item) {
	s.bytes += itemBytes(key, len(it.value))
	if old, replaced := s.get(key); replaced {
		s.bytes -= itemBytes(key, len(old.value))
	} else {
		s.exhume(key)
	}
	s.rows.Set(fsm.KeyTable+key, it.row())
}

func (s *store) delete(key string) {
	if old, existed := s.get(key); existed {
		s.rows.Set(fsm.KeyTable+key, nil)
		s.bytes -= itemBytes(key, len(old.value))
		s.bury(tombstone{s.version, key})
	}
}

func (s *store) bury(g tombstone) {
	s.tombstones.Set(g.key, g.version)
	s.tombstoneOrder.Set(g)
	s.tombstoneBytes += itemBytes(g.key, 0)
}

func (s *store) exhume(key string) {
	if version, buried := s.tombstones.Delete(key); buried {
		s.tombstoneOrder.Delete(tombstone{version, key})
		s.tombstoneBytes -= itemBytes(key, 0)
	}
}

// missingSince returns a version since which a missing key has been missing.
func (s *store) missingSince(key string) uint64 {
	version, _ := s.tombstones.Get(key)
	return max(version, s.tombstoneFloor)
}

// span is the keys with a prefix that lie behind after and, unless through is
// empty, not behind through.
type span struct{ prefix, after, through string }

func (r span) start() string {
	if r.after >= r.prefix {
		return r.after + "\x00"
	}
	return r.prefix
}

// reaches reports whether a key at or behind the start is in the span.
func (r span) reaches(key string) bool {
	return strings.HasPrefix(key, r.prefix) && (r.through == "" || key <= r.through)
}

// lastDeletion returns a version since which no key in the span was deleted.
func (s *store) lastDeletion(r span) uint64 {
	newest := s.tombstoneFloor
	s.tombstones.Ascend(r.start(), func(key string, version uint64) bool {
		if !r.reaches(key) {
			return false
		}
		newest = max(newest, version)
		return true
	})
	return newest
}

// changedSince reports whether anything under a prefix may have changed after a version. It gives up once it has spent its allowance of bytes.
func (s *store) changedSince(prefix string, version uint64, allowance *int64) bool {
	if version >= s.version {
		return version > s.version
	}
	for key, it := range s.within(span{prefix: prefix}) {
		if *allowance -= itemBytes(key, len(it.value)); it.version > version || *allowance < 0 {
			return true
		}
	}
	return s.lastDeletion(span{prefix: prefix}) > version
}
