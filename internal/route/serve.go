package route

import (
	"context"
	"errors"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/internal/batch"
	"github.com/decree/decree/internal/wire"
)

// Exchange serves the calls that a peer sends on one stream. A call ends when
// its sender cancels it, or with the stream.
func Exchange(node Node, stream wire.Peer_ExchangeServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	out := batch.NewQueue[*wire.Reply]()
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
					out.Put(reply(callCtx, node, call))
					running.End(call.GetId())
				}()
			}
		}
	}()
	return out.Drain(ctx, func(replies []*wire.Reply) error { return stream.Send(&wire.Replies{Replies: replies}) })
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
