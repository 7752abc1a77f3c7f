package storage

import (
	"slices"
	"sync"

	"github.com/tidwall/btree"
)

// layer is changes to rows. A deletion's value is nil. Its readers may run together, but not beside set.
//
// Most rows are only ever looked up until they reach the disk, so the keys are put in order only when somebody needs that.
type layer struct {
	rows   map[string][]byte
	bytes  int64
	tables []*order // by their first byte
}

// order is one table's keys.
type order struct {
	table  byte
	mu     sync.Mutex
	sorted btree.Set[string]
	fresh  []string
}

func newLayer() *layer { return &layer{rows: map[string][]byte{}} }

func (l *layer) set(key string, value []byte) {
	old, replaced := l.rows[key]
	l.rows[key], l.bytes = value, l.bytes+rowBytes(key, value)
	if replaced {
		l.bytes -= rowBytes(key, old)
		return
	}
	at, found := slices.BinarySearchFunc(l.tables, key[0], func(o *order, table byte) int { return int(o.table) - int(table) })
	if !found {
		l.tables = slices.Insert(l.tables, at, &order{table: key[0]})
	}
	l.tables[at].fresh = append(l.tables[at].fresh, key)
}

func (o *order) keys() btree.SetIter[string] {
	o.mu.Lock()
	defer o.mu.Unlock()
	slices.Sort(o.fresh)
	for _, key := range o.fresh {
		o.sorted.Load(key)
	}
	o.fresh = nil
	return o.sorted.Iter()
}

// cursor gives the rows from one key up to another, one for each call.
func (l *layer) cursor(from, to string) func() (key string, value []byte, more bool) {
	var keys btree.SetIter[string]
	rest, within := l.tables, false
	return func() (string, []byte, bool) {
		for within = within && keys.Next(); !within; rest = rest[1:] {
			if len(rest) == 0 || string([]byte{rest[0].table}) >= to {
				return "", nil, false
			}
			if from == "" || rest[0].table >= from[0] {
				keys = rest[0].keys()
				within = keys.Seek(from)
			}
		}
		return keys.Key(), l.rows[keys.Key()], keys.Key() < to
	}
}
