package pace

import (
	"runtime"
	"sync"
	"time"
)

// Gather collects what falls due at the same moment, so that it can share a call. The zero value is ready.
type Gather[T any] struct {
	mu      sync.Mutex
	pending []T
}

// Add takes an item. The flush of whichever came first gets them all, on a goroutine of its own.
func (g *Gather[T]) Add(item T, flush func([]T)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.pending = append(g.pending, item); len(g.pending) > 1 {
		return
	}
	// The timer lets all that are due now come first under simulated time, and the yield under real time.
	time.AfterFunc(time.Nanosecond, func() {
		GrowStack()
		runtime.Gosched()
		g.mu.Lock()
		all := g.pending
		g.pending = nil
		g.mu.Unlock()
		flush(all)
	})
}
