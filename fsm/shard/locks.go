package shard

import (
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// lockTable finds the holders of a lock. The holders of one key all have the
// same mode.
type lockTable struct {
	keys     map[string][]holder
	scanners map[*branch]struct{} // the branches with prefix locks
}

type holder struct {
	*lock
	branch *branch
}

func newLockTable() lockTable {
	return lockTable{map[string][]holder{}, map[*branch]struct{}{}}
}

func (t lockTable) take(b *branch) {
	for i := range b.locks.keys {
		l := &b.locks.keys[i]
		t.keys[l.key] = append(t.keys[l.key], holder{l, b})
	}
	if len(b.locks.prefixes) > 0 {
		t.scanners[b] = struct{}{}
	}
}

func (t lockTable) release(b *branch) {
	for _, l := range b.locks.keys {
		if rest := slices.DeleteFunc(t.keys[l.key], func(h holder) bool { return h.branch == b }); len(rest) > 0 {
			t.keys[l.key] = rest
		} else {
			delete(t.keys, l.key)
		}
	}
	delete(t.scanners, b)
}

// Blocked tells what keeps an attempt from taking the locks, or returns nil.
func (s *State) Blocked(attempt fsm.ID, want Footprint) *wire.Blocked {
	o := obstacles{attempt: attempt}
	for _, l := range want.keys {
		holders := s.locks.keys[l.key]
		if len(holders) == 0 {
			continue
		}
		conflicts := l.mode.conflictsWith(holders[0].mode)
		inDoubt := !conflicts && l.mode == modeAdd && !l.escrow.settled(s.data.number(l.key), holders)
		if conflicts || inDoubt {
			for _, h := range holders {
				o.add(h.branch, l.key, inDoubt)
			}
		}
	}
	for b := range s.locks.scanners {
		if key, found := want.writeUnder(b.locks.prefixes); found {
			o.add(b, key, false)
		}
	}
	if len(want.prefixes) > 0 {
		for _, b := range s.branches {
			if key, found := b.locks.writeUnder(want.prefixes); found {
				o.add(b, key, false)
			}
		}
	}
	return o.blocked()
}

// obstacles keeps the oldest branch in the way, in whatever order they come.
type obstacles struct {
	attempt     fsm.ID
	oldest      *branch
	key         string
	own, escrow bool
}

func (o *obstacles) add(b *branch, key string, escrow bool) {
	o.own = o.own || b.id.Attempt == o.attempt
	if o.oldest == nil || b.age < o.oldest.age || b.age == o.oldest.age && b.id.Compare(o.oldest.id) < 0 {
		o.oldest, o.key, o.escrow = b, key, escrow
	}
}

func (o *obstacles) blocked() *wire.Blocked {
	if o.oldest == nil {
		return nil
	}
	return &wire.Blocked{Key: o.key, Age: int64(o.oldest.age), Own: o.own, Escrow: o.escrow}
}
