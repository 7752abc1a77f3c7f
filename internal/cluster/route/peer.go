package route

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/wire"
)

// redialPause is how soon a node that returns gets calls again.
const redialPause = 50 * time.Millisecond

// quietAbsence is longer than a restart, which is no news.
const quietAbsence = 3 * time.Second

var (
	errPeerDown = errors.New("the node cannot be reached")
	// errPeerLost comes after a call may have been sent.
	errPeerLost = errors.New("the connection to the node was lost")
)

// Peer is another node. Its calls share one stream.
type Peer struct {
	client wire.PeerClient
	// A peer that is silent for this long is taken for dead, and its calls go elsewhere.
	patience time.Duration
	logger   *slog.Logger
	session  atomic.Pointer[session] // nil while it is down
}

// NewPeer returns a peer that is down until Run connects.
func NewPeer(client wire.PeerClient, patience time.Duration, logger *slog.Logger) *Peer {
	return &Peer{client: client, patience: patience, logger: logger}
}

// session is the life of one stream.
type session struct {
	out   *batch.Queue[*wire.Call] // a call with only an id cancels that call
	calls batch.Calls[*wire.Reply]
	ended <-chan struct{}
}

// Run keeps a stream open until the context ends.
func (p *Peer) Run(ctx context.Context) {
	for reached, reported := time.Now(), false; ctx.Err() == nil; pace.Pause(ctx, redialPause) {
		_, err := p.Describe(ctx)
		if err == nil {
			if reported {
				p.logger.Info("peer is back")
			}
			_ = p.exchange(ctx) // the next try tells why, if it lasts
			reached, reported = time.Now(), false
		} else if !reported && time.Since(reached) > quietAbsence && ctx.Err() == nil {
			p.logger.Warn("peer is unreachable", "error", explain(err))
			reported = true
		}
	}
}

func explain(err error) string {
	switch text := status.Convert(err).Message(); {
	case status.Code(err) == codes.Unimplemented:
		return "the address in --peers is not that node's peer port; it may be its --listen port"
	case strings.Contains(text, "server preface") || strings.Contains(text, "tls: "):
		return text + "; all nodes need TLS from one authority, or none"
	default:
		return text
	}
}

// Describe asks how far the peer's replicas have got.
func (p *Peer) Describe(ctx context.Context) (*wire.Description, error) {
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	return p.client.Describe(ctx, &wire.DescribeRequest{})
}

func (p *Peer) exchange(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	// A stream to a paused or cut-off node just goes quiet, so only this finds out.
	tasks.Go(func() error {
		for pace.Pause(ctx, p.patience/4) {
			if _, err := p.Describe(ctx); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
	tasks.Go(func() error {
		stream, err := p.client.Exchange(ctx)
		if err != nil {
			return err
		}
		s := &session{out: batch.NewQueue[*wire.Call](), ended: ctx.Done()}
		p.session.Store(s)
		defer p.session.Store(nil)
		tasks.Go(func() error {
			return s.out.Drain(ctx, func(calls []*wire.Call) error { return stream.Send(&wire.Calls{Calls: calls}) })
		})
		for {
			replies, err := stream.Recv()
			if err != nil {
				return err
			}
			for _, reply := range replies.GetReplies() {
				s.calls.Deliver(reply.GetId(), reply)
			}
		}
	})
	return tasks.Wait()
}

// Call implements Node.
func (p *Peer) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	s := p.session.Load()
	if s == nil {
		return nil, errPeerDown
	}
	id, waiter := s.calls.Expect()
	s.out.Put(&wire.Call{Id: id, Group: call.GetGroup(), Patience: call.GetPatience(), Kind: call.GetKind()})
	select {
	case reply := <-waiter:
		if reply.GetResult() == nil {
			return nil, &Redirect{Leader: reply.GetLeader(), Reason: reply.GetFailure()}
		}
		return reply.GetResult(), nil
	case <-ctx.Done():
		s.calls.Forget(id)
		s.out.Put(&wire.Call{Id: id})
		return nil, ctx.Err()
	case <-s.ended:
		return nil, errPeerLost
	}
}
