package storage

import (
	"iter"
	"slices"
)

// rows is a run of them in key order. A deletion's value is nil.
type rows = iter.Seq2[string, []byte]

// A row's key lies between these, since it starts with its table.
const (
	firstKey = "\x01"
	lastKey  = "\xff"
)

func noRows(func(string, []byte) bool) {}

// stack lays the layers' rows within a range over others.
func stack(layers []*layer, from, to string, below rows) rows {
	for _, l := range slices.Backward(layers) {
		under := below
		below = func(yield func(string, []byte) bool) { overlay(l.cursor(from, to), under)(yield) }
	}
	return below
}

// overlay merges two runs. Where both have a key, the one that next gives counts.
func overlay(next func() (key string, value []byte, more bool), below rows) rows {
	return func(yield func(string, []byte) bool) {
		top, value, more := next()
		for key, old := range below {
			hidden := false
			for ; more && top <= key; top, value, more = next() {
				if hidden = top == key; !yield(top, value) {
					return
				}
			}
			if !hidden && !yield(key, old) {
				return
			}
		}
		for more && yield(top, value) {
			top, value, more = next()
		}
	}
}

// present leaves the deletions out.
func present(all rows) rows {
	return func(yield func(string, []byte) bool) {
		all(func(key string, value []byte) bool { return value == nil || yield(key, value) })
	}
}
