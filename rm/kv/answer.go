package kv

import (
	"cmp"
	"iter"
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
	bytes, at := 0, ""
	if p.at != 0 {
		at = p.store.FormatAt(p.at) // it stands for every version
	}
	for op, found := range p.results() {
		items := found.pages[0].GetItems()
		if op.GetKind() == wire.Op_SCAN {
			if shard.Everywhere(op) {
				found.versions = append(p.view.stamp(), found.versions...)
			}
			page := &api.Page{Operation: op.GetPosition(), Version: cmp.Or(at, formatVersion(found.versions...))}
			items, page.Next = mergePages(op, found.pages)
			all.Pages = append(all.Pages, page)
		}
		for _, it := range items {
			if bytes += shard.ReadBytes(it); bytes > api.MaxAnswerBytes {
				return Findings{}, shard.TooLarge()
			}
			all.Reads = append(all.Reads, readOf(op, it, at))
		}
	}
	return all, nil
}

// result is what the shards have found for one get or scan, and their versions.
type result struct {
	pages    []*wire.Found
	versions []uint64
}

func (p *Plan) results() iter.Seq2[*wire.Op, result] {
	return func(yield func(*wire.Op, result) bool) {
		parts := followed(p.parts)
		next := make([]int, len(parts)) // each part's results come in the order of the operations
		for _, op := range p.ops {
			var found result
			for i, each := range parts {
				if results := each.last.GetFound(); next[i] < len(results) && results[next[i]].GetPosition() == op.GetPosition() {
					found = result{append(found.pages, results[next[i]]), append(found.versions, each.last.GetVersion())}
					next[i]++
				}
			}
			if len(found.pages) > 0 && !yield(op, found) {
				return
			}
		}
	}
}

func readOf(op *wire.Op, it *wire.Item, at string) *api.Read {
	read := &api.Read{Operation: op.GetPosition(), Key: it.GetKey(), Found: !it.GetMissing(), Version: at}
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
