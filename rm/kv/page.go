package kv

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// A page is merged from one of each shard. Were each a whole page, all but one page's worth would be
// read in vain. Keys are spread by their hash, so a read first asks each shard for little more than
// its share. Only if that does not fill the page does it ask again, for whole ones.

// shared bounds a scan of every shard to one shard's share.
func (p *Plan) shared(op *wire.Op) *wire.Op {
	if _, tagged := fsm.TagOf(op.GetKey()); op.GetKind() != wire.Op_SCAN || tagged || len(p.parts) == 1 {
		return op
	}
	op, shards := proto.CloneOf(op), float64(len(p.parts))
	// Four standard deviations of a count, and for bytes, those of items of a few KiB.
	const itemBytes = 2 << 10
	keys, bytes := float64(op.GetLimit())/shards, float64(op.GetPageBytes())/shards
	op.Limit = min(op.GetLimit(), uint32(keys+4*math.Sqrt(keys)+4))
	op.PageBytes = min(op.GetPageBytes(), uint32(bytes+4*math.Sqrt(bytes*itemBytes)))
	return op
}

// pagesWhole reports whether the last read has filled each page, or has come to the end of its keys.
func (p *Plan) pagesWhole() bool {
	for op, found := range p.results() {
		if op.GetKind() != wire.Op_SCAN || len(found.pages) == 1 {
			continue
		}
		end, count, bytes := endOf(found.pages), 0, 0
		for _, page := range found.pages {
			for _, it := range page.GetItems() {
				if it.GetKey() <= end {
					count, bytes = count+1, bytes+shard.ReadBytes(it)
				}
			}
		}
		if end != "" && bytes <= int(op.GetPageBytes()) && (op.GetLimit() == 0 || count < int(op.GetLimit())) {
			return false
		}
	}
	return true
}

// endOf is the last key of the page that was cut first, or empty if none was. Keys behind it are missing.
func endOf(pages []*wire.Found) (end string) {
	for _, each := range pages {
		if last := len(each.GetItems()) - 1; each.GetMore() && (end == "" || each.GetItems()[last].GetKey() < end) {
			end = each.GetItems()[last].GetKey()
		}
	}
	return end
}

// mergePages makes one page of the shards' pages.
func mergePages(op *wire.Op, pages []*wire.Found) (items []*wire.Item, next string) {
	end, page := endOf(pages), shard.NewPage(op)
	var runs [][]*wire.Item // by their first keys, the least last
	add := func(run []*wire.Item) {
		if len(run) > 0 {
			at, _ := slices.BinarySearchFunc(runs, run, func(a, b []*wire.Item) int { return cmp.Compare(b[0].GetKey(), a[0].GetKey()) })
			runs = slices.Insert(runs, at, run)
		}
	}
	for _, each := range pages {
		add(each.GetItems())
	}
	for len(runs) > 0 {
		least := runs[len(runs)-1]
		if runs = runs[:len(runs)-1]; end != "" && least[0].GetKey() > end || !page.Add(least[0]) {
			break
		}
		add(least[1:])
	}
	items = page.Found.GetItems()
	if end != "" || page.Found.GetMore() {
		next = items[len(items)-1].GetKey()
	}
	return items, next
}
