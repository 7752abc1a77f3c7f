package shard

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/decree/decree/internal/wire"
)

// mode is how a key is locked. The numbers are stored in snapshots.
type mode uint32

const (
	modeShared    mode = 1
	modeAdd       mode = 2
	modeExclusive mode = 3
	modePrefix    mode = 4 // shared, on every key with the prefix, present or not
)

func (m mode) conflictsWith(other mode) bool { return m != other || m == modeExclusive }

type lock struct {
	key    string
	mode   mode
	escrow escrow // for modeAdd
}

// Footprint is the locks that a list of operations needs.
type Footprint struct {
	keys     []lock // sorted, one for each key
	prefixes []string
}

// FootprintOf works out the weakest locks that cover the operations.
func FootprintOf(ops []*wire.Op) Footprint {
	var f Footprint
	byKey := func(a, b *wire.Op) int { return cmp.Compare(a.GetKey(), b.GetKey()) }
	if !slices.IsSortedFunc(ops, byKey) {
		ops = slices.SortedStableFunc(slices.Values(ops), byKey)
	}
	for _, op := range ops {
		need := modeShared
		switch op.GetKind() {
		case wire.Op_SCAN, wire.Op_SCAN_VERSION:
			f.prefixes = append(f.prefixes, op.GetKey())
			continue
		case wire.Op_ADD:
			need = modeAdd
		case wire.Op_PUT, wire.Op_DELETE, wire.Op_EMIT, wire.Op_RUN:
			need = modeExclusive
		}
		if len(f.keys) == 0 || f.keys[len(f.keys)-1].key != op.GetKey() {
			f.keys = append(f.keys, lock{op.GetKey(), need, noAdds})
		}
		l := &f.keys[len(f.keys)-1]
		if l.mode != need || need == modeAdd && !l.escrow.include(op) {
			l.mode = modeExclusive
		}
	}
	f.prefixes = slices.Compact(f.prefixes)
	return f
}

func (f Footprint) search(key string) (int, bool) {
	return slices.BinarySearchFunc(f.keys, key, func(l lock, key string) int { return cmp.Compare(l.key, key) })
}

// on returns the lock on a key, whose mode is 0 if there is none.
func (f Footprint) on(key string) lock {
	if i, found := f.search(key); found {
		return f.keys[i]
	}
	return lock{}
}

// Written yields the keys that it may change.
func (f Footprint) Written() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, l := range f.keys {
			if l.mode != modeShared && !yield(l.key) {
				return
			}
		}
	}
}

// writeUnder returns a key that f writes under one of the prefixes.
func (f Footprint) writeUnder(prefixes []string) (string, bool) {
	for _, prefix := range prefixes {
		first, _ := f.search(prefix)
		for _, l := range f.keys[first:] {
			if !strings.HasPrefix(l.key, prefix) {
				break
			}
			if l.mode != modeShared {
				return l.key, true
			}
		}
	}
	return "", false
}

// Conflict returns a key on which the two cannot be held together.
func (f Footprint) Conflict(other Footprint) (string, bool) {
	if len(other.keys) < len(f.keys) {
		f, other = other, f
	}
	for _, l := range f.keys {
		if theirs := other.on(l.key).mode; theirs != 0 && theirs.conflictsWith(l.mode) {
			return l.key, true
		}
	}
	return f.prefixConflict(other)
}

func (f Footprint) prefixConflict(other Footprint) (string, bool) {
	if key, found := f.writeUnder(other.prefixes); found {
		return key, true
	}
	return other.writeUnder(f.prefixes)
}

// Exclusive returns a copy that shares one of its keys with nobody.
func (f Footprint) Exclusive(key string) Footprint {
	if i, found := f.search(key); found {
		f.keys = slices.Clone(f.keys)
		f.keys[i].mode = modeExclusive
	}
	return f
}
