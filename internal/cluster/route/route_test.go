package route

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/wire"
)

type nodeFunc func(context.Context, *wire.Call) (*wire.Result, error)

func (f nodeFunc) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	return f(ctx, call)
}

// failing fails with each error in turn, and then serves.
func failing(errs ...error) Node {
	return nodeFunc(func(context.Context, *wire.Call) (*wire.Result, error) {
		if len(errs) == 0 {
			return &wire.Result{}, nil
		}
		err := errs[0]
		errs = errs[1:]
		return nil, err
	})
}

func planOn(nodes ...string) *wire.Plan {
	return &wire.Plan{Coordinator: &wire.Placement{Group: Coordinator, Nodes: nodes}}
}

func TestTheLeaderIsFoundWhateverTheOthersHint(t *testing.T) {
	names := []string{"n1", "n2", "n3", "", "stranger"}
	for layout := range 3 * 5 * 5 * 5 {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			nodes, tries := map[string]Node{}, 0
			for i, digits := 0, layout/3; i < 3; i, digits = i+1, digits/5 {
				nodes[names[i]] = nodeFunc(func(context.Context, *wire.Call) (*wire.Result, error) {
					if tries++; tries > 1000 {
						cancel()
					}
					return nil, &Redirect{Leader: names[digits%5]}
				})
			}
			nodes[names[layout%3]] = failing()
			if _, leader, err := New(planOn(names[:3]...), nodes, NewClock(rand.Uint64)).Survey(ctx, Coordinator); leader != names[layout%3] {
				t.Errorf("layout %d: %q, %v", layout, leader, err)
			}
		})
	}
}

func TestACallUnderWayFollowsItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		left := nodeFunc(func(context.Context, *wire.Call) (*wire.Result, error) { return nil, errPeerDown })
		router := New(planOn("n1", "n2"), map[string]Node{"n1": left, "n2": left}, NewClock(rand.Uint64))
		time.AfterFunc(time.Second, func() {
			router.Reroute(roster.Initial(&wire.ClusterConfig{Plan: planOn("n3")}), map[string]Node{"n3": failing()})
		})
		if _, leader, err := router.Survey(ctx, Coordinator); leader != "n3" {
			t.Errorf("got %q, %v", leader, err)
		}
	})
}

func TestAnyTryThatMayHaveBeenLoggedLeavesDoubt(t *testing.T) {
	mayBeLogged := map[error]bool{
		errPeerDown: false, &Redirect{Reason: NotHosted}: false,
		&Redirect{Reason: replica.ErrNotLeader.Error()}: false, &Redirect{Reason: replica.ErrBusy.Error()}: false,
		errPeerLost: true, &Redirect{Reason: replica.ErrClosed.Error()}: true, &Redirect{Reason: context.DeadlineExceeded.Error()}: true,
		&Redirect{Reason: replica.ErrNotLeader.Error() + ": leadership lost"}: true,
	}
	synctest.Test(t, func(t *testing.T) {
		for first := range mayBeLogged {
			for second := range mayBeLogged {
				router := New(planOn("n1"), map[string]Node{"n1": failing(first, second)}, NewClock(rand.Uint64))
				if _, doubt, err := router.Change(t.Context(), &wire.Call{Group: Coordinator}); err != nil || (doubt != nil) != (mayBeLogged[first] || mayBeLogged[second]) {
					t.Errorf("after %q and %q the doubt is %v: %v", first, second, doubt, err)
				}
			}
		}
	})
}

// end is one end of a stream in memory.
type end[In, Out any] struct {
	life context.Context
	in   <-chan *In
	out  chan<- *Out
}

func (e end[In, Out]) Send(message *Out) error {
	e.out <- any(proto.Clone(any(message).(proto.Message))).(*Out) // the sender reuses it
	return nil
}

func (e end[In, Out]) Recv() (*In, error) {
	select {
	case message := <-e.in:
		return message, nil
	case <-e.life.Done():
		return nil, io.EOF
	}
}

func (e end[In, Out]) Context() context.Context { return e.life }

// The embedded streams are nil, and lie deeper than the methods that are used.
type (
	clientRest struct{ grpc.ClientStream }
	serverRest struct{ grpc.ServerStream }
	clientEnd  struct {
		end[wire.Replies, wire.Calls]
		clientRest
	}
	serverEnd struct {
		end[wire.Calls, wire.Replies]
		serverRest
	}
)

// remote is a peer's port.
type remote struct {
	node   Node
	paused atomic.Bool
}

func (r *remote) Describe(ctx context.Context, _ *wire.DescribeRequest, _ ...grpc.CallOption) (*wire.Description, error) {
	if r.paused.Load() {
		<-ctx.Done()
	}
	return &wire.Description{}, ctx.Err()
}

func (r *remote) Exchange(ctx context.Context, _ ...grpc.CallOption) (wire.Peer_ExchangeClient, error) {
	calls, replies := make(chan *wire.Calls, 16), make(chan *wire.Replies, 16)
	go func() {
		_ = Exchange(r.node, serverEnd{end: end[wire.Calls, wire.Replies]{ctx, calls, replies}}, budget.New())
	}()
	return clientEnd{end: end[wire.Replies, wire.Calls]{ctx, replies, calls}}, nil
}

func connect(ctx context.Context, to *remote) *Peer {
	peer := NewPeer(to, time.Second, slog.New(slog.DiscardHandler))
	go peer.Run(ctx)
	synctest.Wait()
	return peer
}

func TestAPeerCarriesACallAndItsFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := &wire.Call{Group: "shard-0", Patience: &wire.Patience{Total: 2, ForOlder: 1}, Kind: &wire.Call_Read{Read: &wire.Read{Age: 3}}}
		failure := Redirect{Leader: "n2", Reason: "why"}
		peer := connect(t.Context(), &remote{node: nodeFunc(func(_ context.Context, call *wire.Call) (*wire.Result, error) {
			if !proto.Equal(&wire.Call{Group: call.GetGroup(), Patience: call.GetPatience(), Kind: call.GetKind()}, sent) {
				t.Errorf("%v arrives as %v", sent, call)
			}
			return nil, &failure
		})})
		_, err := peer.Call(t.Context(), sent)
		if redirect, ok := errors.AsType[*Redirect](err); !ok || *redirect != failure {
			t.Errorf("its failure comes back as %#v", err)
		}
	})
}

func TestACallToAPeerEndsWithItsCallerOrThePeersSilence(t *testing.T) {
	for _, paused := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var running atomic.Bool
			to := &remote{node: nodeFunc(func(ctx context.Context, _ *wire.Call) (*wire.Result, error) {
				running.Store(true)
				<-ctx.Done()
				running.Store(false)
				return nil, ctx.Err()
			})}
			peer := connect(t.Context(), to)
			to.paused.Store(paused)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := peer.Call(ctx, &wire.Call{Kind: &wire.Call_Survey{Survey: &wire.Call_Empty{}}})
			if synctest.Wait(); err == nil || unlogged(err) || (ctx.Err() == nil) != paused || running.Load() {
				t.Errorf("paused %t: the call ends with %v, and that it still runs there is %t", paused, err, running.Load())
			}
			to.paused.Store(false)
			time.Sleep(2 * time.Second)
			if peer.session.Load() == nil {
				t.Error("the peer is back, and gets no calls")
			}
		})
	}
}
