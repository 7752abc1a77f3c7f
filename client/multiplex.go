package client

import (
	"context"
	"path"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/transport/batch"
)

// maxUnsent is a backlog that only a node which has stopped reading leaves.
const maxUnsent = 1 << 15

// session is a stream that a busy client's calls share.
type session struct {
	life  context.Context
	out   *batch.Queue[*api.Calls_Call]
	calls batch.Calls[*api.Replies_Reply]
}

// multiplex keeps a session with a node until that fails, unless there is one.
func (e *endpoint) multiplex(ctx context.Context) {
	if !e.multiplexing.CompareAndSwap(false, true) {
		return
	}
	defer e.multiplexing.Store(false)
	life, end := context.WithCancel(ctx)
	defer end()
	stream, err := api.NewMultiplexerClient(e.conn).Exchange(life)
	if err != nil {
		return
	}
	// The header shows that the node, and any proxy before it, takes such streams.
	if header, err := stream.Header(); err != nil || header == nil {
		return
	}
	s := &session{life: life, out: batch.NewQueue[*api.Calls_Call]()}
	e.session.Store(s)
	defer e.session.Store(nil)
	go func() {
		defer end()
		_ = s.out.Drain(life, func(calls []*api.Calls_Call) error { return stream.Send(&api.Calls{Calls: calls}) })
	}()
	for replies, err := stream.Recv(); err == nil; replies, err = stream.Recv() {
		for _, reply := range replies.GetReplies() {
			s.calls.Deliver(reply.GetId(), reply)
		}
	}
}

// passenger is one call on a session. It implements grpc.ClientConnInterface, for methods without streams.
type passenger struct {
	grpc.ClientConnInterface
	session *session
	// sent and refused are as in Client.try.
	sent, refused bool
}

func (p *passenger) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	data, err := proto.Marshal(request.(proto.Message))
	if err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	id, replies := p.session.calls.Expect()
	p.sent = true
	p.session.out.Put(&api.Calls_Call{Id: id, Method: path.Base(method), Request: data, TimeoutNs: int64(time.Until(deadline))})
	select {
	case reply := <-replies:
		if code := codes.Code(reply.GetCode()); code != codes.OK {
			p.refused = code != codes.DeadlineExceeded
			return status.Error(code, reply.GetMessage())
		}
		return proto.Unmarshal(reply.GetResponse(), response.(proto.Message))
	case <-ctx.Done():
		p.session.calls.Forget(id)
		p.session.out.Put(&api.Calls_Call{Id: id})
		return status.FromContextError(ctx.Err()).Err()
	case <-p.session.life.Done():
		return status.Error(codes.Unavailable, "the connection was lost")
	}
}
