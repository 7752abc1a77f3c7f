package fsm

import (
	"iter"
	"time"

	"github.com/tidwall/btree"
)

// Expiring is a key that sorts by its expiry.
type Expiring[K any] interface {
	Compare(K) int
	Expired(now time.Duration) bool
}

// Memory is an ordered map that gives up its keys as they expire.
type Memory[K Expiring[K], V any] struct {
	tree *btree.BTreeG[memo[K, V]]
}

type memo[K, V any] struct {
	value V // first, so that an empty one takes no room
	key   K
}

// NewMemory returns an empty Memory.
func NewMemory[K Expiring[K], V any]() Memory[K, V] {
	less := func(a, b memo[K, V]) bool { return a.key.Compare(b.key) < 0 }
	return Memory[K, V]{btree.NewBTreeGOptions(less, btree.Options{NoLocks: true})}
}

// Get returns the value under a key.
func (m Memory[K, V]) Get(key K) (V, bool) {
	found, ok := m.tree.Get(memo[K, V]{key: key})
	return found.value, ok
}

// Set stores a value.
func (m Memory[K, V]) Set(key K, value V) { m.tree.Set(memo[K, V]{value, key}) }

// Delete removes a key.
func (m Memory[K, V]) Delete(key K) { m.tree.Delete(memo[K, V]{key: key}) }

// Len counts the keys.
func (m Memory[K, V]) Len() int { return m.tree.Len() }

// Expire removes the keys that have expired, and shows their values to
// dropped, unless that is nil.
func (m Memory[K, V]) Expire(now time.Duration, dropped func(V)) {
	for {
		first, ok := m.tree.Min()
		if !ok || !first.key.Expired(now) {
			return
		}
		m.tree.PopMin()
		if dropped != nil {
			dropped(first.value)
		}
	}
}

// All yields the keys and values in order.
func (m Memory[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		m.tree.Scan(func(each memo[K, V]) bool { return yield(each.key, each.value) })
	}
}

// Keys yields the keys in order.
func (m Memory[K, V]) Keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		m.tree.Scan(func(each memo[K, V]) bool { return yield(each.key) })
	}
}

// From is All, from a key on.
func (m Memory[K, V]) From(key K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		m.tree.Ascend(memo[K, V]{key: key}, func(each memo[K, V]) bool { return yield(each.key, each.value) })
	}
}

// First returns the value under the least key.
func (m Memory[K, V]) First() (V, bool) {
	first, ok := m.tree.Min()
	return first.value, ok
}

// Copy returns a copy on write. It counts as a write to m.
func (m Memory[K, V]) Copy() Memory[K, V] { return Memory[K, V]{m.tree.Copy()} }
