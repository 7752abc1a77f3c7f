package shard

import (
	"encoding/binary"
	"iter"
	"math"
	"strings"

	"github.com/tidwall/btree"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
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
//
// From level 2 a commit also has a timestamp, which is the same on all its shards.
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

	history       history
	written       uint64 // the greatest timestamp of a change
	unsettled     map[string]*unsettled
	unsettledAdds int
	earliestWrite func(key string) uint64

	slots   *handover.Slots
	changes *changes // nil unless slots are being read for a move
}

type item struct {
	value   []byte
	version uint64
	links   links
}

func itemOf(row []byte) (it item, ok bool) {
	version, n := binary.Uvarint(row)
	it.links, it.value, ok = cutField(row[max(n, 0):])
	it.version = version
	return it, ok && n > 0
}

type tombstone struct {
	version uint64
	key     string
}

func newStore(rows fsm.Store, locks lockTable, slots *handover.Slots) store {
	older := func(a, b tombstone) bool { return a.version < b.version || a.version == b.version && a.key < b.key }
	return store{
		version:        1,
		checkable:      math.MaxInt64,
		rows:           rows,
		tombstones:     btree.NewMap[string, uint64](0),
		tombstoneOrder: btree.NewBTreeGOptions(older, btree.Options{NoLocks: true}),
		history:        history{first: 1, last: 1},
		unsettled:      map[string]*unsettled{},
		earliestWrite:  locks.earliestWrite,
		slots:          slots,
	}
}

func itemBytes(key string, valueBytes int) int64 {
	return int64(len(key) + valueBytes + itemOverhead)
}

// commit applies one transaction's writes under a new version. Its timestamp is 0 at level 1.
func (s *store) commit(writes []*wire.Item, at uint64) {
	if len(writes) == 0 {
		return
	}
	s.version++
	s.written = max(s.written, at)
	for _, write := range writes {
		if write.GetMissing() {
			s.delete(write.GetKey(), at)
		} else {
			s.set(write.GetKey(), item{value: write.GetValue(), version: s.version}, at)
		}
	}
	s.relieve()
	for s.tombstoneBytes > maxTombstoneBytes {
		oldest, _ := s.tombstoneOrder.Min()
		s.exhume(oldest.key)
		s.tombstoneFloor = max(s.tombstoneFloor, oldest.version)
	}
}

func (s *store) get(key string) (_ item, found bool) { return itemOf(s.rows.Get(fsm.KeyTable + key)) }

// hides reports whether a key or an aggregate that is stored here is another shard's.
func (s *store) hides(key string) bool { return s.slots.Littered() && !s.slots.Owns(keyPlace(key)) }

// within yields the keys of a span that has no end. Each value is lent until the next.
func (s *store) within(r span) iter.Seq2[string, item] {
	return func(yield func(string, item) bool) {
		for key, row := range s.rows.Ascend(fsm.KeyTable+r.start(), fsm.After(fsm.KeyTable+r.prefix)) {
			if it, _ := itemOf(row); !s.hides(key[len(fsm.KeyTable):]) && !yield(key[len(fsm.KeyTable):], it) {
				return
			}
		}
	}
}

// deletedWithin is within for the keys that only snapshots have.
func (s *store) deletedWithin(r span) iter.Seq2[string, links] {
	return func(yield func(string, links) bool) {
		if s.history.deleted == 0 {
			return
		}
		for key, row := range s.rows.Ascend(fsm.DeletedTable+r.start(), fsm.After(fsm.DeletedTable+r.prefix)) {
			if !s.hides(key[len(fsm.DeletedTable):]) && !yield(key[len(fsm.DeletedTable):], row) {
				return
			}
		}
	}
}

// present is get with the way to a missing key's past.
func (s *store) present(key string) state {
	if it, found := s.get(key); found {
		return state{true, it.value, it.links}
	}
	return state{links: s.history.buried(key)}
}

func (s *store) put(key string, it item) {
	s.changes.note(key)
	row := make([]byte, 0, binary.MaxVarintLen32+2+len(it.links)+len(it.value))
	s.rows.Set(fsm.KeyTable+key, append(appendField(binary.AppendUvarint(row, it.version), it.links), it.value...))
}

// displace counts a key's new value in, and returns the state that it is about to replace.
func (s *store) displace(key string, value []byte) state {
	before, found := s.get(key)
	old := state{found, before.value, before.links}
	if s.bytes += itemBytes(key, len(value)); found {
		s.bytes -= itemBytes(key, len(old.value))
	} else {
		s.exhume(key)
		if old.links = s.history.exhume(key); old.links != nil {
			s.changes.noteRevived(key)
		}
	}
	return old
}

func (s *store) set(key string, it item, at uint64) {
	old := s.displace(key, it.value)
	// A key that others have locked for a change can only have been added to.
	if at != 0 && (s.earliestWrite(key) < at || s.unsettled[key] != nil) {
		s.postpone(key, old, it.value, at)
		it.links = s.settle(key, old.links)
	} else {
		it.links = s.history.replace(record{state: old}, at)
	}
	s.put(key, it)
}

func (s *store) delete(key string, at uint64) {
	if old, existed := s.get(key); existed {
		s.changes.note(key)
		s.rows.Set(fsm.KeyTable+key, nil)
		s.bytes -= itemBytes(key, len(old.value))
		s.bury(tombstone{s.version, key})
		s.history.bury(key, s.history.replace(record{state{true, old.value, old.links}, []byte(key)}, at))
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

// changedAt returns a timestamp after which a key has not changed.
func (s *store) changedAt(key string, present state) uint64 {
	switch u := s.unsettled[key]; {
	case u != nil:
		return max(u.adds[len(u.adds)-1].at, present.links.since())
	case !present.found && len(present.links) == 0:
		return s.history.forgotten
	default:
		return present.links.since()
	}
}

// changedAfter is changedSince for a timestamp.
func (s *store) changedAfter(prefix string, at uint64, allowance *int64) bool {
	if at >= s.written || at < s.history.forgotten {
		return at < s.written
	}
	for key, it := range s.within(span{prefix: prefix}) {
		if *allowance -= itemBytes(key, len(it.value)); s.changedAt(key, state{true, it.value, it.links}) > at || *allowance < 0 {
			return true
		}
	}
	for key, l := range s.deletedWithin(span{prefix: prefix}) {
		if *allowance -= itemBytes(key, 0); l.since() > at || *allowance < 0 {
			return true
		}
	}
	return false
}
