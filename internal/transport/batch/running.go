package batch

import (
	"context"
	"sync"
)

// Running holds the calls that are being served for a stream, so that their sender can cancel them. Its zero value is ready.
type Running struct {
	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
}

// Add notes a call.
func (r *Running) Add(id uint64, cancel context.CancelFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancels == nil {
		r.cancels = map[uint64]context.CancelFunc{}
	}
	r.cancels[id] = cancel
}

// End cancels a call, if it is still running.
func (r *Running) End(id uint64) {
	r.mu.Lock()
	cancel := r.cancels[id]
	delete(r.cancels, id)
	r.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}
