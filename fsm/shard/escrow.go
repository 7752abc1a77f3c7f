package shard

import (
	"math"
	"strconv"

	"github.com/decree/decree/internal/wire"
)

// escrow sums up one request's adds to one key: they all succeed if and only if
// the key starts between low and high, and then change it by delta.
//
// Adds return nothing, so several branches may hold them on one key, as long as
// each succeeds whichever of the others commit (O'Neil's escrow method).
type escrow struct{ delta, low, high int64 }

var noAdds = escrow{0, math.MinInt64, math.MaxInt64}

// include appends an add. It reports false if int64s cannot describe the result.
func (e *escrow) include(op *wire.Op) bool {
	delta, fits := plus(e.delta, op.GetNumber())
	if !fits {
		return false
	}
	floor, ceiling := int64(math.MinInt64), int64(math.MaxInt64)
	if op.Min != nil {
		floor = op.GetMin()
	}
	if op.Max != nil {
		ceiling = op.GetMax()
	}
	// A bound that leaves the range on its open side binds nothing.
	if low, fits := minus(floor, delta); fits {
		e.low = max(e.low, low)
	} else if delta < 0 {
		return false
	}
	if high, fits := minus(ceiling, delta); fits {
		e.high = min(e.high, high)
	} else if delta > 0 {
		return false
	}
	e.delta = delta
	return true
}

// settled reports whether e's verdict, and that of every pending add, is the
// same whichever of them commit. No sum here overflows, since each is a value
// that the key can reach.
func (e escrow) settled(value int64, pending []holder) bool {
	lowest, highest := value, value
	for _, p := range pending {
		lowest += min(0, p.escrow.delta)
		highest += max(0, p.escrow.delta)
	}
	if highest < e.low || lowest > e.high {
		return true // it fails in any case
	}
	if lowest < e.low || highest > e.high {
		return false
	}
	lowest += min(0, e.delta)
	highest += max(0, e.delta)
	for _, p := range pending {
		if lowest-min(0, p.escrow.delta) < p.escrow.low || highest-max(0, p.escrow.delta) > p.escrow.high {
			return false
		}
	}
	return true
}

// sums turns a committing branch's adds into writes.
func (s *store) sums(locks Footprint) []*wire.Item {
	var writes []*wire.Item
	for _, l := range locks.keys {
		if l.mode == modeAdd {
			sum := s.number(l.key) + l.escrow.delta
			writes = append(writes, &wire.Item{Key: l.key, Value: strconv.AppendInt(nil, sum, 10)})
		}
	}
	return writes
}

// number reads a key that is locked for adds, and so is a number or missing.
func (s *store) number(key string) int64 {
	it, _ := s.get(key)
	n, _ := parseNumber(it.value)
	return n
}

// maxNumberBytes is the length of the least int64.
const maxNumberBytes = 20

func parseNumber(value []byte) (int64, bool) {
	if len(value) == 0 || len(value) > maxNumberBytes {
		return 0, false
	}
	n, err := strconv.ParseInt(string(value), 10, 64)
	return n, err == nil
}

func plus(a, b int64) (sum int64, fits bool) {
	sum = a + b
	return sum, (sum >= a) == (b >= 0)
}

func minus(a, b int64) (difference int64, fits bool) {
	difference = a - b
	return difference, (difference <= a) == (b >= 0)
}
