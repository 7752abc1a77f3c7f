package route

import (
	"context"
	"errors"
	"sync"

	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/internal/batch"
)

// Exchange serves the calls that a peer sends on one stream. A call ends when
// its sender cancels it, or with the stream.
func (l Local) Exchange(stream wire.Peer_ExchangeServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	out := batch.NewQueue[*wire.Reply]()
	go func() {
		defer cancel()
		running := inFlight{cancels: map[uint64]context.CancelFunc{}}
		for {
			calls, err := stream.Recv()
			if err != nil {
				return
			}
			for _, call := range calls.GetCalls() {
				if call.GetKind() == nil {
					running.end(call.GetId())
					continue
				}
				callCtx := running.start(ctx, call.GetId())
				go func() {
					out.Put(l.reply(callCtx, call))
					running.end(call.GetId())
				}()
			}
		}
	}()
	return out.Drain(ctx, func(replies []*wire.Reply) error { return stream.Send(&wire.Replies{Replies: replies}) })
}

func (l Local) reply(ctx context.Context, call *wire.Call) *wire.Reply {
	result, err := l.Call(ctx, call)
	if redirect, ok := errors.AsType[*Redirect](err); ok {
		return &wire.Reply{Id: call.GetId(), Failure: redirect.Reason, Leader: redirect.Leader}
	}
	return &wire.Reply{Id: call.GetId(), Result: result}
}

type inFlight struct {
	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc
}

func (f *inFlight) start(ctx context.Context, id uint64) context.Context {
	f.mu.Lock()
	defer f.mu.Unlock()
	ctx, f.cancels[id] = context.WithCancel(ctx)
	return ctx
}

func (f *inFlight) end(id uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if cancel := f.cancels[id]; cancel != nil {
		cancel()
		delete(f.cancels, id)
	}
}
