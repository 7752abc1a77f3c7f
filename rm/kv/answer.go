package kv

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// Findings is what a request's gets and scans returned.
type Findings struct {
	Reads []*api.Read
	Pages []*api.Page
}

// Findings puts the shards' last reads together, once every part has passed.
// It refuses if they come to more than one answer holds.
func (p *Plan) Findings() (Findings, *wire.Refusal) {
	var all Findings
	next := make([]int, len(p.parts)) // each part's results come in the order of the operations
	bytes := 0
	for _, op := range p.ops {
		var found []*wire.Found
		var versions []uint64
		for i, each := range p.parts {
			if results := each.last.GetFound(); next[i] < len(results) && results[next[i]].GetPosition() == op.GetPosition() {
				found, versions = append(found, results[next[i]]), append(versions, each.last.GetVersion())
				next[i]++
			}
		}
		if len(found) == 0 {
			continue
		}
		items := found[0].GetItems()
		if op.GetKind() == wire.Op_SCAN {
			page := &api.Page{Operation: op.GetPosition(), Version: formatVersion(versions...)}
			items, page.Next = mergePages(op, found)
			all.Pages = append(all.Pages, page)
		}
		for _, it := range items {
			if bytes += shard.ReadBytes(it); bytes > api.MaxAnswerBytes {
				return Findings{}, shard.TooLarge()
			}
			all.Reads = append(all.Reads, readOf(op, it))
		}
	}
	return all, nil
}

// mergePages makes one page of the shards' pages. It ends no later than the
// first of them that was cut, since keys behind that one are missing.
func mergePages(op *wire.Op, pages []*wire.Found) (items []*wire.Item, next string) {
	end := ""
	for _, each := range pages {
		items = append(items, each.GetItems()...)
		if last := len(each.GetItems()) - 1; each.GetMore() && (end == "" || each.GetItems()[last].GetKey() < end) {
			end = each.GetItems()[last].GetKey()
		}
	}
	slices.SortFunc(items, func(a, b *wire.Item) int { return cmp.Compare(a.GetKey(), b.GetKey()) })
	page := shard.NewPage(op)
	for _, it := range items {
		if end != "" && it.GetKey() > end || !page.Add(it) {
			break
		}
	}
	items = page.Found.GetItems()
	if end != "" || page.Found.GetMore() {
		next = items[len(items)-1].GetKey()
	}
	return items, next
}

func readOf(op *wire.Op, it *wire.Item) *api.Read {
	read := &api.Read{Operation: op.GetPosition(), Key: it.GetKey(), Found: !it.GetMissing()}
	if it.GetVersion() != 0 {
		read.Version = formatVersion(it.GetVersion())
	}
	switch {
	case it.GetMissing():
	case utf8.Valid(it.GetValue()):
		read.Content = &api.Read_Value{Value: string(it.GetValue())}
	default:
		read.Content = &api.Read_BinaryValue{BinaryValue: it.GetValue()}
	}
	return read
}
