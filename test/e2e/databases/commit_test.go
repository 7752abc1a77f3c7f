package databases

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestCommits(t *testing.T) {
	s := newShop(t, 3)
	t.Run("two databases and the shards", func(t *testing.T) {
		result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{}, s.transfer(1, client.Add("moved", 30), client.Get("moved")))
		if err != nil || result.Reads[0].Value != "30" {
			t.Fatalf("got %+v, %v", result, err)
		}
		s.expect(t, "70", "130")
		s.Expect(t, "moved", "30")
	})
	t.Run("a name applies once", s.nameAppliesOnce)
	t.Run("calls to the cluster", s.countCalls)
	t.Run("a branch that only read is not prepared", func(t *testing.T) {
		trap, err := s.Nodes[0].Hold(t.Context(), faults.Decided)
		must(t, err)
		through := clustertest.Connect(t, s.Nodes[0])
		done := inBackground(func() error {
			return through.Atomic(t.Context(), inTurn(on("orders", s.orders, "SELECT * FROM accounts"), on("billing", s.billing, change(1, 5))))
		})
		await(t, trap.Reached)
		if ids, err := s.prepared(t.Context(), ":orders:"); err != nil || len(ids) > 0 {
			t.Errorf("prepared: %v, %v", ids, err)
		}
		trap.Release()
		must(t, await(t, done))
		s.expect(t, "100", "105")
	})
	t.Run("a MySQL branch that only read", func(t *testing.T) {
		must(t, s.Client.Atomic(t.Context(), inTurn(on("orders", s.orders, change(1, 5)), on("billing", s.billing, "SELECT * FROM accounts"))))
		s.expect(t, "105", "100")
	})
	t.Run("through HTTP", s.spansHTTP)
	t.Run("through gRPC", s.spansGRPC)
	if list, err := s.Client.Transactions(t.Context()); err != nil || len(list.GetHeuristics()) > 0 {
		t.Errorf("heuristics: %v, %v", list.GetHeuristics(), err)
	}
}

func (s shop) nameAppliesOnce(t *testing.T) {
	named := client.AtomicOptions{Name: "order-17", Body: "two books"}
	send := func(replayed bool, w work) work {
		return func(context.Context, *client.Unit) error {
			if result, err := s.Client.AtomicWith(t.Context(), named, w); err != nil || result.Replayed != replayed {
				t.Errorf("got %+v, %v; want a commit with Replayed %t", result, err, replayed)
			}
			return nil
		}
	}
	// Each send is overtaken by the one inside it. The second's statement trips over the first's row, and the third's does not.
	order := inTurn(s.transfer(1), on("orders", s.orders, "INSERT INTO accounts VALUES (17, 0)"))
	second := send(true, inTurn(send(false, order), order))
	must(t, send(true, inTurn(second, s.transfer(1)))(t.Context(), nil))
	named.Body = "three books"
	if _, err := s.Client.AtomicWith(t.Context(), named, s.transfer(1)); !errors.Is(err, client.ErrNameReused) {
		t.Errorf("with another body: %v", err)
	}
	s.expect(t, "70", "130")

	named.Name = "order-18"
	for _, work := range []work{on("orders", s.orders, change(1, -500)), s.transfer(1)} {
		if _, err := s.Client.AtomicWith(t.Context(), named, work); !errors.Is(err, client.ErrAborted) {
			t.Errorf("under a name that a failed statement has used up: %v", err)
		}
	}
	s.expect(t, "100", "100")
}

func (s shop) countCalls(t *testing.T) {
	var calls []string
	var began atomic.Pointer[time.Time]
	c, err := client.New(client.Config{Endpoints: s.Endpoints()[:1], Timeout: clustertest.Patience, DialOptions: []grpc.DialOption{
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, in, out any, conn *grpc.ClientConn, next grpc.UnaryInvoker, options ...grpc.CallOption) error {
			// A lease is in order once the prepare has taken 400 ms, as it may on a slow machine.
			if name := path.Base(method); name != "Renew" || time.Since(*began.Load()) < 400*time.Millisecond {
				calls = append(calls, name)
			}
			return next(ctx, method, in, out, conn, options...)
		})}})
	must(t, err)
	defer c.Close()
	logged := func(work work) []string {
		calls = nil
		began.Store(new(time.Now()))
		must(t, c.Atomic(t.Context(), work))
		return slices.DeleteFunc(calls, func(name string) bool { return name == "GetClock" || name == "GetResource" })
	}
	if got := logged(s.transfer(1)); !slices.Equal(got, []string{"Execute"}) {
		t.Errorf("two databases took %v", got)
	}
	if got := append(logged(on("orders", s.orders, change(1, 1))), logged(on("billing", s.billing, change(1, 2)))...); len(got) > 0 {
		t.Errorf("a commit in one phase took %v", got)
	}
	s.expect(t, "71", "132")
}
