package client

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/decree/decree/api"
)

// busyNode tells the time, but fails every probe.
type busyNode struct {
	api.UnimplementedDecreeServer
	grpc_health_v1.UnimplementedHealthServer
	probes atomic.Int64
	// meanwhile runs during each probe.
	meanwhile func()
}

func (*busyNode) GetClock(context.Context, *api.GetClockRequest) (*api.Clock, error) {
	return &api.Clock{}, nil
}

func (n *busyNode) Check(context.Context, *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	n.probes.Add(1)
	n.meanwhile()
	return nil, context.DeadlineExceeded
}

func TestCallsShareAProbeAndStayWithANodeThatAnswersOthers(t *testing.T) {
	for want, answers := range map[health]bool{well: true, silent: false} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		c, err := New(Config{Endpoints: []string{listener.Addr().String()}})
		if err != nil {
			t.Fatal(err)
		}
		server, node := grpc.NewServer(), &busyNode{meanwhile: func() {
			if answers {
				_, _ = ask(t.Context(), c, api.DecreeClient.GetClock, &api.GetClockRequest{}) // the verdict tells
			}
		}}
		api.RegisterDecreeServer(server, node)
		grpc_health_v1.RegisterHealthServer(server, node)
		go func() { _ = server.Serve(listener) }() // until it is stopped

		began := time.Now()
		var calls sync.WaitGroup
		for range 1000 {
			calls.Go(func() {
				if got := c.probe(c.endpoints[0]); got != want {
					t.Errorf("the node's health is %v, not %v", got, want)
				}
			})
		}
		calls.Wait()
		if most := 1 + int64(time.Since(began)/probeLife); node.probes.Load() > most {
			t.Errorf("%d probes, where %d would do", node.probes.Load(), most)
		}
		server.Stop()
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	}
}
