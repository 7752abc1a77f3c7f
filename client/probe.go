package client

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

const (
	// probeInterval is how long a call may take before its node is asked whether
	// it is well. A call that merely waits for a lock is left alone.
	probeInterval = 750 * time.Millisecond
	// probeLife is how long one probe serves all calls, so that a slow node is not flooded with them.
	probeLife = 100 * time.Millisecond
)

type health int

const (
	silent health = iota
	cutOff        // from the coordinator, or in another cluster
	well
)

// lastProbe is what is known of a node's health.
type lastProbe struct {
	sync.Mutex
	health health
	at     time.Time
}

// watch returns when a node is silent, or is cut off while another is not.
// If all are, this one's answer is as good as any.
func (c *Client) watch(ctx context.Context, node *endpoint) {
	for ok := true; ok; ok = pace.Pause(ctx, probeInterval) {
		switch c.probe(node) {
		case silent:
			return
		case cutOff:
			for i, other := range c.endpoints {
				if other != node && c.probe(other) == well && ctx.Err() == nil {
					c.current.Store(int32(i))
					return
				}
			}
		case well:
		}
	}
}

func (c *Client) probe(e *endpoint) health {
	last := &e.lastProbe
	last.Lock()
	defer last.Unlock()
	if time.Since(last.at) < probeLife {
		return last.health
	}
	ctx, cancel := context.WithTimeout(c.addressed(context.Background()), probeInterval)
	defer cancel()
	answers := e.answers.Load()
	check, err := grpc_health_v1.NewHealthClient(e.conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: api.Decree_ServiceDesc.ServiceName})
	switch last.at = time.Now(); {
	case check.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING:
		last.health = well
	case err == nil:
		last.health = cutOff
	case e.answers.Load() != answers: // it is only busy, and sending everything again elsewhere would make that worse
		last.health = well
	default:
		last.health = silent
	}
	return last.health
}
