package shard

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
)

// maxUnsettled adds take 16 MiB. They gather only behind an add that stays prepared.
const maxUnsettled = 1 << 20

// unsettled is a key's committed adds that a prepared one may yet precede: adds finish in any
// order, and the history takes them in the order of their timestamps. The key's row has them all.
//
// No snapshot has any of them, since a read that could would be waiting for that prepared add.
type unsettled struct {
	found bool
	value []byte // before them
	adds  []timedAdd
}

type timedAdd struct {
	at    uint64
	delta int64
}

// postpone notes an add that has changed a key from a state to a value.
func (s *store) postpone(key string, old state, value []byte, at uint64) {
	u := s.unsettled[key]
	if u == nil {
		u = &unsettled{found: old.found, value: old.value}
		s.unsettled[key] = u
	}
	before, _ := parseNumber(old.value)
	after, _ := parseNumber(value)
	i, _ := slices.BinarySearchFunc(u.adds, at+1, func(a timedAdd, at uint64) int { return cmp.Compare(a.at, at) })
	u.adds = slices.Insert(u.adds, i, timedAdd{at, after - before})
	s.unsettledAdds++
}

// relieve has snapshots give way to adds that take too much memory, so that writers need not. Behind the horizon, their order does not matter.
func (s *store) relieve() {
	if s.unsettledAdds > maxUnsettled {
		s.history.horizon = max(s.history.horizon, s.written)
		for _, key := range slices.Sorted(maps.Keys(s.unsettled)) {
			s.resettle(key)
		}
	}
}

// settle hands the history the adds that nothing can precede any more, and returns the key's links.
func (s *store) settle(key string, l links) links {
	u, through := s.unsettled[key], max(s.earliestWrite(key), s.history.horizon)
	for ; len(u.adds) > 0 && u.adds[0].at <= through; u.adds = u.adds[1:] {
		l = s.history.replace(record{state: state{u.found, u.value, l}}, u.adds[0].at)
		// Escrow has checked that the sum fits, whichever of the adds come first.
		n, _ := parseNumber(u.value)
		u.found, u.value = true, strconv.AppendInt(nil, n+u.adds[0].delta, 10)
		s.unsettledAdds--
	}
	if len(u.adds) == 0 {
		delete(s.unsettled, key)
	}
	return l
}

// settleBehind is for a branch that has rolled back.
func (s *store) settleBehind(locks Footprint) {
	for _, l := range locks.keys {
		if s.unsettled[l.key] != nil {
			s.resettle(l.key)
		}
	}
}

func (s *store) resettle(key string) {
	it, _ := s.get(key)
	it.links = s.settle(key, it.links)
	s.put(key, it)
}

// earliestWrite is the least timestamp at which a prepared branch may commit a change to a key.
func (t lockTable) earliestWrite(key string) uint64 {
	earliest := uint64(math.MaxUint64)
	for _, h := range t.keys[key] {
		if h.mode != modeShared {
			earliest = min(earliest, h.branch.proposal)
		}
	}
	return earliest
}
