package shard

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A step looks at about so many keys or bytes, while the log waits.
const stepKeys, stepBytes = 256, 128 << 10

// Clock tells the greatest timestamp that the shard has proposed, committed or served, and whether it serves snapshots.
func (s *State) Clock() *wire.Evaluation {
	clock := &wire.Evaluation{Timestamp: s.clock, Closed: !s.data.history.open, Untimed: s.Level() == fsm.Level1}
	if clock.GetClosed() {
		for _, b := range s.branches {
			clock.Untimed = clock.GetUntimed() || b.proposal == 0
		}
	}
	return clock
}

// Pending tells which prepared write to what is read may yet commit at or below a timestamp, or returns nil.
func (s *State) Pending(reads Footprint, at uint64) *wire.Blocked {
	var o obstacles
	for _, l := range reads.keys {
		for _, h := range s.locks.keys[l.key] {
			if h.mode != modeShared && h.branch.proposal <= at {
				o.add(h.branch, l.key, false)
			}
		}
	}
	if len(reads.prefixes) > 0 {
		for _, b := range s.branches {
			if key, found := b.locks.writeUnder(reads.prefixes); found && b.proposal <= at {
				o.add(b, key, false)
			}
		}
	}
	return o.blocked()
}

// Reading evaluates operations that write nothing, as of a timestamp. What it reads
// cannot change any more, so it goes in steps, and commands may apply between them.
type Reading struct {
	trial
	shard *State
	epoch uint64
	now   time.Duration
	ops   []*wire.Op // those that are left
	page  *Page      // of the scan under way, which goes on behind after
	after string
}

// ReadAt begins a reading, or tells why not. With neither, the clock has to be raised to the timestamp first.
func (s *State) ReadAt(ops []*wire.Op, reads Footprint, at uint64, now time.Duration) (*Reading, *wire.Evaluation) {
	if s.Misses(ops) {
		return nil, &wire.Evaluation{Moved: true}
	}
	if refusal := s.unreadable(at, now); refusal != nil || s.clock < at {
		return nil, refusal
	}
	if blocked := s.Pending(reads, at); blocked != nil {
		return nil, &wire.Evaluation{Blocked: blocked}
	}
	t := trial{store: &s.data, checkable: s.data.checkable, at: at, outdated: s.Pending(reads, math.MaxUint64) != nil}
	return &Reading{trial: t, shard: s, epoch: s.slots.Holding.GetEpoch(), now: now, ops: ops}, nil
}

// Step is a reader of the shard. It returns nil until the reading is over.
func (r *Reading) Step() *wire.Evaluation {
	if r.shard.slots.Holding.GetEpoch() != r.epoch {
		return &wire.Evaluation{Moved: true}
	}
	if refusal := r.shard.unreadable(r.at, r.now); refusal != nil {
		return refusal
	}
	for r.spent = 0; len(r.ops) > 0 && r.refusal == nil; r.ops = r.ops[1:] {
		if op := r.ops[0]; r.spent >= stepBytes || op.GetKind() == wire.Op_SCAN && !r.scan(op) {
			return nil
		} else if op.GetKind() != wire.Op_SCAN {
			r.run(op)
		}
	}
	result := r.evaluation()
	return &wire.Evaluation{Found: result.GetFound(), Refusal: result.GetRefusal(), Timestamp: r.at, Outdated: r.outdated}
}

// past is a key as it was at the trial's timestamp.
func (t *trial) past(key string, present state) *wire.Item {
	t.outdated = t.outdated || t.store.changedAt(key, present) > t.at
	if u := t.store.unsettled[key]; u != nil {
		present.found, present.value = u.found, u.value
	}
	was, _, fetched := t.store.history.at(present, t.at)
	t.spent += stepBytes/stepKeys + len(was.value) + fetched
	return &wire.Item{Key: key, Missing: !was.found, Value: bytes.Clone(was.value)}
}

// scan goes on with a page, from the keys that are there and those that were. It reports whether that is complete.
func (r *Reading) scan(op *wire.Op) bool {
	if r.page == nil {
		r.page, r.after = NewPage(op), op.GetAfter()
	}
	rest := span{prefix: op.GetKey(), after: r.after}
	var deleted []*wire.Item // with links for values
	for key, l := range r.store.deletedWithin(rest) {
		if deleted = append(deleted, &wire.Item{Key: key, Value: slices.Clone(l)}); len(deleted) == stepKeys {
			break // so many use the step up
		}
	}
	going := true
	visit := func(key string, present state) {
		it := r.past(key, present)
		r.after, going = key, (it.GetMissing() || r.page.Add(it)) && r.spent < stepBytes
	}
	visitDeleted := func(before string) {
		for ; going && len(deleted) > 0 && deleted[0].GetKey() < before; deleted = deleted[1:] {
			visit(deleted[0].GetKey(), state{links: deleted[0].GetValue()})
		}
	}
	for key, it := range r.store.within(rest) {
		if visitDeleted(key); going {
			visit(key, state{true, it.value, it.links})
		}
		if !going {
			break
		}
	}
	if visitDeleted("\xff"); !going && !r.page.Found.GetMore() { // keys are UTF-8
		return false
	}
	r.report(op, r.page.Found)
	r.page = nil
	return true
}
