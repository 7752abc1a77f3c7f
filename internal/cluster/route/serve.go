package route

import (
	"context"
	"errors"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/wire"
)

// Exchange serves the calls that a peer sends on one stream. A call ends when
// its sender cancels it, or with the stream.
func Exchange(node Node, stream wire.Peer_ExchangeServer, room *budget.Budget) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	peer := room.Caller(cancel)
	defer peer.Close()
	out := batch.NewQueue[leasedReply]()
	go func() {
		defer cancel()
		var running batch.Running
		for {
			calls, err := stream.Recv()
			if err != nil {
				return
			}
			for _, call := range calls.GetCalls() {
				if call.GetKind() == nil {
					running.End(call.GetId())
					continue
				}
				callCtx, end := context.WithCancel(ctx)
				running.Add(call.GetId(), end)
				go func() {
					lease := room.Lease(end)
					answer := reply(budget.With(callCtx, lease), node, call)
					lease.Await(peer)
					out.Put(leasedReply{answer, lease})
					running.End(call.GetId())
				}()
			}
		}
	}()
	sent := make(chan error, 1)
	go func() { sent <- out.Drain(ctx, func(replies []leasedReply) error { return send(stream, replies) }) }()
	select {
	case err := <-sent:
		return err
	case <-ctx.Done(): // only returning ends a Send that the peer holds up
		return ctx.Err()
	}
}

type leasedReply struct {
	*wire.Reply
	lease *budget.Lease
}

func send(stream wire.Peer_ExchangeServer, replies []leasedReply) error {
	message := &wire.Replies{Replies: make([]*wire.Reply, len(replies))}
	for i, each := range replies {
		message.Replies[i] = each.Reply
	}
	err := stream.Send(message)
	for _, each := range replies {
		each.lease.Close()
	}
	return err
}

func reply(ctx context.Context, node Node, call *wire.Call) *wire.Reply {
	// A replica stops at a field that it does not know, so such a call must not reach a log.
	if hasUnknown(call.ProtoReflect()) {
		return &wire.Reply{Id: call.GetId(), Failure: "the call has a field that this node's version does not know"}
	}
	result, err := node.Call(ctx, call)
	if redirect, ok := errors.AsType[*Redirect](err); ok {
		return &wire.Reply{Id: call.GetId(), Failure: redirect.Reason, Leader: redirect.Leader}
	}
	if err := count(ctx, call, result); err != nil {
		return &wire.Reply{Id: call.GetId(), Failure: err.Error()}
	}
	return &wire.Reply{Id: call.GetId(), Result: result}
}

func hasUnknown(message protoreflect.Message) bool {
	found := len(message.GetUnknown()) > 0
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap(): // no call has a map of messages
		case field.IsList():
			for i := 0; i < value.List().Len() && !found; i++ {
				found = hasUnknown(value.List().Get(i).Message())
			}
		default:
			found = found || hasUnknown(value.Message())
		}
		return !found
	})
	return found
}
