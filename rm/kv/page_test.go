package kv

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// readPage has each shard answer a scan within bounds. It returns the merged page's keys, and how many were read for it.
func readPage(p *Plan, shards [][]*wire.Item, bounds *wire.Op) (keys []string, next string, read int) {
	for i, items := range shards {
		page := shard.NewPage(bounds)
		for _, it := range items {
			if !page.Add(it) {
				break
			}
		}
		p.parts[i].last, read = &wire.Evaluation{Found: []*wire.Found{page.Found}}, read+len(page.Found.GetItems())
	}
	found, _ := p.Findings()
	for _, each := range found.Reads {
		keys = append(keys, each.GetKey())
	}
	return keys, found.Pages[0].GetNext(), read
}

func TestSharesOfAPageGiveTheSamePageForAboutItsCost(t *testing.T) {
	again, even := 0, 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		op := &wire.Op{Kind: wire.Op_SCAN, Limit: []uint32{0, 0, 3, 2000}[random.IntN(4)], PageBytes: 1 << 20}
		p, shards, skewed := &Plan{view: &view{}, ops: []*wire.Op{op}}, make([][]*wire.Item, 2+random.IntN(7)), seed%3 == 0
		for range shards {
			p.parts = append(p.parts, &part{})
		}
		value := make([]byte, 400<<10)
		for i := range []int{100, 2000, 9000}[random.IntN(3)] {
			at, size := random.IntN(len(shards)), random.IntN(600)
			if skewed {
				at, size = at*random.IntN(2), size<<(random.IntN(50)/49*9)
			}
			shards[at] = append(shards[at], &wire.Item{Key: fmt.Sprintf("%05d", i), Value: value[:size]})
		}
		want, wantNext, _ := readPage(p, shards, op)
		got, next, read := readPage(p, shards, p.shared(op))
		switch whole := p.pagesWhole(); {
		case whole && (next != wantNext || !slices.Equal(got, want)):
			t.Fatalf("seed %d: the shares give %d keys before %q, and whole pages %d before %q", seed, len(got), next, len(want), wantNext)
		case !skewed && (!whole || read > 3*len(want)/2+4*len(shards)):
			t.Errorf("seed %d: %d keys are read for %d; whole: %t", seed, read, len(want), whole)
		case !whole:
			again++
		case !skewed:
			even++
		}
	}
	if again == 0 || even == 0 {
		t.Errorf("%d pages needed a second read, and %d did not", again, even)
	}
}
