package kv

import (
	"slices"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// Each key lies on one of three shards, and is small or fills most of a page.
func TestPagingReturnsEveryKeyOnceAndInOrder(t *testing.T) {
	keys := []string{"a", "b", "c", "d", "e"}
	for layout := range 6 * 6 * 6 * 6 * 6 {
		shards := make([][]*wire.Item, 3)
		for i, digits := 0, layout; i < len(keys); i, digits = i+1, digits/6 {
			shards[digits%3] = append(shards[digits%3], &wire.Item{Key: keys[i], Value: make([]byte, digits%6/3*900)})
		}
		for limit := range uint32(4) {
			if got := pageThrough(shards, limit); !slices.Equal(got, keys) {
				t.Fatalf("layout %d, with the limit %d, gives %q", layout, limit, got)
			}
		}
	}
}

func pageThrough(shards [][]*wire.Item, limit uint32) (keys []string) {
	op := &wire.Op{Limit: limit, PageBytes: 1000}
	for more := true; more && len(keys) < 10; more = op.GetAfter() != "" {
		var pages []*wire.Found
		for _, items := range shards {
			page := shard.NewPage(op)
			for _, it := range items {
				if it.GetKey() > op.GetAfter() && !page.Add(it) {
					break
				}
			}
			pages = append(pages, page.Found)
		}
		var items []*wire.Item
		items, op.After = mergePages(op, pages)
		for _, it := range items {
			keys = append(keys, it.GetKey())
		}
	}
	return keys
}

func TestReadsThatFitEachShardButNoAnswerAreRefused(t *testing.T) {
	item := &wire.Item{Value: make([]byte, api.MaxAnswerBytes/2)}
	var p Plan
	for position := uint32(1); position <= 2; position++ {
		p.ops = append(p.ops, &wire.Op{Kind: wire.Op_GET, Position: position})
		p.parts = append(p.parts, &part{last: &wire.Evaluation{Found: []*wire.Found{{Position: position, Items: []*wire.Item{item}}}}})
	}
	if _, refusal := p.Findings(); refusal.GetCause() != api.Cause_too_large {
		t.Errorf("the refusal is %v", refusal)
	}
}
