package raftsim

import (
	"math/rand/v2"
	"slices"
	"time"
)

// dice belong to one goroutine, or to one lock.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) fork() dice { return newDice(d.Uint64()) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)+1))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func shuffled[T any](d dice, items []T) []T {
	items = slices.Clone(items)
	d.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}
