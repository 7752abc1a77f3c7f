package route

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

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
	session  atomic.Pointer[batch.Caller[*wire.Call, *wire.Reply]] // nil while it is down
}

// NewPeer returns a peer that is down until Run connects.
func NewPeer(client wire.PeerClient, patience time.Duration, logger *slog.Logger) *Peer {
	return &Peer{client: client, patience: patience, logger: logger}
}

// Run keeps a stream open until the context ends.
func (p *Peer) Run(ctx context.Context) {
	for reached, reported := time.Now(), false; ctx.Err() == nil; pace.Pause(ctx, redialPause) {
		_, err := p.Describe(ctx)
		if err == nil {
			if reported {
				p.logger.Info("peer is back")
			}
			p.exchange(ctx)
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

// exchange returns when the stream ends. The next Describe tells why, if it lasts.
func (p *Peer) exchange(ctx context.Context) {
	s := batch.NewCaller[*wire.Call, *wire.Reply](ctx, func(id uint64) *wire.Call { return &wire.Call{Id: id} })
	defer s.End(nil)
	// A stream to a paused or cut-off node just goes quiet, so only this finds out.
	go func() {
		for pace.Pause(s.Life, p.patience/4) {
			if _, err := p.Describe(s.Life); err != nil {
				s.End(err)
			}
		}
	}()
	stream, err := p.client.Exchange(s.Life)
	if err != nil {
		return
	}
	p.session.Store(s)
	defer p.session.Store(nil)
	s.Run(func(calls []*wire.Call) error { return stream.Send(&wire.Calls{Calls: calls}) },
		func() ([]*wire.Reply, error) {
			replies, err := stream.Recv()
			return replies.GetReplies(), err
		})
}

// Call implements Node.
func (p *Peer) Call(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	s := p.session.Load()
	if s == nil {
		return nil, errPeerDown
	}
	reply, err := s.Call(ctx, func(id uint64) *wire.Call {
		return &wire.Call{Id: id, Group: call.GetGroup(), Patience: call.GetPatience(), Epoch: call.GetEpoch(), Kind: call.GetKind()}
	})
	if errors.Is(err, batch.ErrLost) {
		err = errPeerLost
	} else if err == nil && reply.GetResult() == nil {
		err = &Redirect{Leader: reply.GetLeader(), Reason: reply.GetFailure()}
	}
	return reply.GetResult(), err
}
