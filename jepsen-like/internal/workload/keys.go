package workload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
)

// keyPool keeps a few keys in use, and replaces each after some uses. Few keys
// make for conflicts, and short lives for cheap checks.
type keyPool struct {
	prefix  string
	maxUses int

	mu   sync.Mutex
	live []int // indexes into uses
	uses []int
}

func newKeyPool(prefix string, live, maxUses int) *keyPool {
	p := &keyPool{prefix: prefix, maxUses: maxUses, uses: make([]int, live)}
	for i := range live {
		p.live = append(p.live, i)
	}
	return p
}

func (p *keyPool) pick(random *rand.Rand) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	slot := random.IntN(len(p.live))
	key := p.live[slot]
	if p.uses[key]++; p.uses[key] == p.maxUses {
		p.live[slot], p.uses = len(p.uses), append(p.uses, 0)
	}
	return fmt.Sprint(p.prefix, key)
}

// batches lists every key that there has been.
func (p *keyPool) batches(size int) [][]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	keys := make([]string, len(p.uses))
	for i := range keys {
		keys[i] = fmt.Sprint(p.prefix, i)
	}
	return slices.Collect(slices.Chunk(keys, size))
}
