package callout

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// stallAfter is how long a post that has no answer keeps others waiting.
	stallAfter = 200 * time.Millisecond
	// postFactor times Calls bounds the posts to one service, with those that have stalled.
	// So the last of them starts 1.4 s after the first, at the latest.
	postFactor = 8
)

// gate admits the posts to one service.
type gate struct{ fresh, all *semaphore.Weighted }

// Admit waits until the service at a URL may get another Post. The caller calls done after that Post.
//
// Posts do not count against Calls, so that they and sagas never wait for each other. A service gets as many
// at a time, not counting those that have stalled: nothing tells in advance which will hang, and which is healthy.
func (c *Caller) Admit(ctx context.Context, address string) (done func(), _ error) {
	service := Service(address)
	stored, known := c.gates.Load(service)
	if !known {
		stored, _ = c.gates.LoadOrStore(service, gate{semaphore.NewWeighted(int64(c.Calls())), semaphore.NewWeighted(int64(c.posts.calls))})
	}
	g := stored.(gate)
	if err := g.all.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := g.fresh.Acquire(ctx, 1); err != nil {
		g.all.Release(1)
		return nil, err
	}
	stepAside := sync.OnceFunc(func() { g.fresh.Release(1) })
	stall := time.AfterFunc(stallAfter, stepAside)
	return func() {
		stall.Stop()
		stepAside()
		g.all.Release(1)
	}, nil
}
