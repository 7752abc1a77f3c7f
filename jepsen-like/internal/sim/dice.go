package sim

import (
	"encoding/binary"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// dice derives each chance event from the seed, the time and what the event is
// about. One shared stream would hand its numbers out in the order in which
// goroutines happen to run. Delays are in nanoseconds, so events that do not
// stem from one another all but never share an instant.
type dice struct {
	seed uint64

	mu      sync.Mutex
	instant int64
	rolled  map[uint64]uint64 // how often each subject came up at this instant
}

// glance gives the same luck to all who ask about one thing at one instant, for those that nothing else tells apart.
func (d *dice) glance(who string) luck {
	return luck{rand.New(rand.NewPCG(d.seed<<16, subjectOf(who, nil, time.Now().UnixNano())))}
}

func subjectOf(who string, about []byte, now int64) uint64 {
	hash := fnv.New64a()
	hash.Write(binary.BigEndian.AppendUint64([]byte(who), uint64(now)))
	hash.Write(about)
	return hash.Sum64()
}

func (d *dice) roll(who string, about []byte) luck {
	now := time.Now().UnixNano()
	subject := subjectOf(who, about, now)

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.instant != now {
		d.instant = now
		clear(d.rolled)
	}
	d.rolled[subject]++
	return luck{rand.New(rand.NewPCG(d.seed<<16+d.rolled[subject], subject))}
}

// unordered hides the order of a message's lists from the dice, if they were filled from a map.
func unordered(message []byte, fromMap bool) []byte {
	if fromMap {
		return slices.Sorted(slices.Values(message))
	}
	return message
}

// luck is a stream of random numbers that one goroutine at a time draws on.
type luck struct{ *rand.Rand }

// oneIn is never true for 0.
func (l luck) oneIn(n int) bool { return n > 0 && l.IntN(n) == 0 }

func (l luck) between(low, high time.Duration) time.Duration {
	return low + time.Duration(l.Int64N(int64(high-low)))
}

// fork returns a stream for another goroutine.
func (l luck) fork() luck { return luck{rand.New(rand.NewPCG(l.Uint64(), l.Uint64()))} }

func pick[T any](l luck, choices ...T) T { return choices[l.IntN(len(choices))] }
