package client

import (
	"context"
	"errors"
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
type session = batch.Caller[*api.Calls_Call, *api.Replies_Reply]

// multiplex keeps a session with a node until that fails, unless there is one.
func (e *endpoint) multiplex(ctx context.Context) {
	if !e.multiplexing.CompareAndSwap(false, true) {
		return
	}
	defer e.multiplexing.Store(false)
	s := batch.NewCaller[*api.Calls_Call, *api.Replies_Reply](ctx, func(id uint64) *api.Calls_Call { return &api.Calls_Call{Id: id} })
	defer s.End(nil)
	stream, err := api.NewMultiplexerClient(e.conn).Exchange(s.Life)
	if err != nil {
		return
	}
	// The header shows that the node, and any proxy before it, takes such streams.
	if header, err := stream.Header(); err != nil || header == nil {
		return
	}
	e.session.Store(s)
	defer e.session.Store(nil)
	s.Run(func(calls []*api.Calls_Call) error { return stream.Send(&api.Calls{Calls: calls}) },
		func() ([]*api.Replies_Reply, error) {
			replies, err := stream.Recv()
			return replies.GetReplies(), err
		})
}

// multiplexedCall is one call on a session. It implements grpc.ClientConnInterface, for methods without streams.
type multiplexedCall struct {
	grpc.ClientConnInterface
	session *session
	// sent and refused are as in Client.try.
	sent, refused bool
}

func (m *multiplexedCall) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	data, err := proto.Marshal(request.(proto.Message))
	if err != nil {
		return err
	}
	deadline, _ := ctx.Deadline()
	m.sent = true
	reply, err := m.session.Call(ctx, func(id uint64) *api.Calls_Call {
		return &api.Calls_Call{Id: id, Method: path.Base(method), Request: data, TimeoutNs: int64(time.Until(deadline))}
	})
	switch code := codes.Code(reply.GetCode()); {
	case errors.Is(err, batch.ErrLost):
		return status.Error(codes.Unavailable, err.Error())
	case err != nil:
		return status.FromContextError(err).Err()
	case code != codes.OK:
		m.refused = code != codes.DeadlineExceeded
		return status.Error(code, reply.GetMessage())
	}
	return proto.Unmarshal(reply.GetResponse(), response.(proto.Message))
}
