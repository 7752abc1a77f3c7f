package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
)

// reading is cluster time as a node once told it.
type reading struct {
	cluster string
	now     time.Duration
	at      time.Time
}

// clockLife keeps the drift of an estimate well within api.IDMargin.
const clockLife = 5 * time.Second

// now estimates cluster time, in which request ids expire.
func (c *Client) now(ctx context.Context) (reading, error) {
	if last := c.clock.Load(); last != nil {
		// The wall clock also counts the time that this machine was asleep.
		age := max(time.Since(last.at), time.Since(last.at.Round(0)))
		// One caller asks early, so that a busy client's do not all ask at once.
		if age >= clockLife/2 && c.renewing.CompareAndSwap(false, true) {
			defer c.renewing.Store(false)
		} else if age < clockLife {
			return reading{cluster: last.cluster, now: last.now + time.Since(last.at)}, nil
		}
	}
	clock, err := ask(ctx, c, api.DecreeClient.GetClock, &api.GetClockRequest{})
	if err != nil {
		return reading{}, err
	}
	if !xa.ValidCluster(clock.GetCluster()) {
		return reading{}, fmt.Errorf("the node gave %q as its cluster's id", clock.GetCluster())
	}
	fresh := reading{clock.GetCluster(), time.Duration(clock.GetNowNs()), time.Now()}
	c.clock.Store(&fresh)
	return fresh, nil
}

// expiry is a cluster time safely past the context's deadline.
func expiry(ctx context.Context, now time.Duration) int64 {
	deadline, _ := ctx.Deadline()
	return int64(now + time.Until(deadline) + api.IDMargin)
}

// newRequestID makes an id that outlives the context.
func newRequestID(ctx context.Context, now time.Duration) *api.RequestId {
	id := &api.RequestId{ExpiresNs: expiry(ctx, now), Nonce: make([]byte, api.NonceBytes)}
	_, _ = rand.Read(id.Nonce) // documented never to fail
	return id
}
