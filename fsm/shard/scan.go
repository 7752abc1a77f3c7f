package shard

import (
	"bytes"
	"slices"

	"github.com/decree/decree/internal/wire"
)

// Page collects the items of a scan, in order, up to its bounds.
type Page struct {
	Op    *wire.Op
	Found *wire.Found
	bytes int
}

// NewPage starts an empty page for a scan.
func NewPage(op *wire.Op) *Page { return &Page{Op: op, Found: &wire.Found{}} }

// Add takes the next item, or reports that the page is full. The first item
// always fits, so that paging makes progress.
func (p *Page) Add(it *wire.Item) bool {
	count := len(p.Found.GetItems())
	p.bytes += ReadBytes(it)
	if count > 0 && (count == int(p.Op.GetLimit()) || p.bytes > int(p.Op.GetPageBytes())) {
		p.Found.More = true
		return false
	}
	p.Found.Items = append(p.Found.Items, it)
	return true
}

// scan merges the request's own writes into one page of the committed keys.
func (t *trial) scan(op *wire.Op) *wire.Found {
	seen := span{prefix: op.GetKey(), after: op.GetAfter()}
	start := seen.start()
	var own []string
	for key := range t.writes {
		if key >= start && seen.reaches(key) {
			own = append(own, key)
		}
	}
	slices.Sort(own)

	page := NewPage(op)
	offer := func(it *wire.Item) bool {
		t.newest = max(t.newest, it.GetVersion())
		if it.GetMissing() || page.Add(it) {
			return true
		}
		seen.through = it.GetKey()
		return false
	}
	t.store.within(seen)(func(key string, it item) bool {
		for ; len(own) > 0 && own[0] <= key; own = own[1:] {
			if !offer(t.writes[own[0]]) {
				return false
			}
		}
		return t.writes[key] != nil || offer(&wire.Item{Key: key, Value: bytes.Clone(it.value), Version: it.version})
	})
	for len(own) > 0 && !page.Found.GetMore() && offer(t.writes[own[0]]) {
		own = own[1:]
	}
	t.newest = max(t.newest, t.store.lastDeletion(seen))
	return page.Found
}

// narrowBytes of values may be copied from the disk for any request.
const narrowBytes = 128 << 10

// ReadsOver reports whether the scans among the operations would return more than so many committed keys, or they and the gets large values.
func (s *State) ReadsOver(keys int, ops []*wire.Op) bool {
	bytes := 0
	for _, op := range ops {
		switch op.GetKind() {
		case wire.Op_GET:
			it, _ := s.data.get(op.GetKey())
			bytes += len(it.value)
		case wire.Op_SCAN:
			found := 0
			for _, it := range s.data.within(span{prefix: op.GetKey(), after: op.GetAfter()}) {
				if found, bytes = found+1, bytes+len(it.value); found > keys || found == int(op.GetLimit()) || bytes > narrowBytes {
					break
				}
			}
			keys -= found
		}
		if keys < 0 || bytes > narrowBytes {
			return true
		}
	}
	return false
}
