package client

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/decree/decree/api"
)

// forgetful is a connection through a firewall that can forget it: what is sent then goes nowhere.
type forgetful struct {
	net.Conn
	forgotten atomic.Bool
}

func (f *forgetful) Write(data []byte) (int, error) {
	if f.forgotten.Load() {
		return len(data), nil
	}
	return f.Conn.Write(data)
}

func TestAConnectionThatDiesInSilenceIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(1<<16), grpc.NewServer()
		api.RegisterDecreeServer(server, &busyNode{})
		go func() { _ = server.Serve(listener) }() // until it is stopped
		defer server.Stop()

		var latest atomic.Pointer[forgetful]
		c, err := New(Config{DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := listener.DialContext(ctx)
			latest.Store(&forgetful{Conn: conn})
			return latest.Load(), err
		})}})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		call := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := ask(ctx, c, api.DecreeClient.GetClock, &api.GetClockRequest{})
			return err
		}
		if err := call(); err != nil {
			t.Fatal(err)
		}

		latest.Load().forgotten.Store(true)
		if call() == nil {
			t.Fatal("a call went through the dead connection")
		}
		for began := time.Now(); call() != nil; {
			if time.Since(began) > 3*api.PingInterval {
				t.Fatal("the client still waits on the dead connection")
			}
		}
	})
}
