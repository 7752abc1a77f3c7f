package batch

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/decree/decree/internal/wire"
)

func TestACallEndsWithItsReplyItsContextOrItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewCaller[*wire.Call, *wire.Reply](t.Context(), func(id uint64) *wire.Call { return &wire.Call{Id: id} })
		sent, replies := make(chan *wire.Call, 8), make(chan []*wire.Reply)
		go c.Run(func(calls []*wire.Call) error {
			for _, call := range calls {
				sent <- call
			}
			return nil
		}, func() ([]*wire.Reply, error) {
			if next, open := <-replies; open {
				return next, nil
			}
			return nil, io.EOF
		})
		start := func(ctx context.Context) (id uint64, done <-chan error) {
			result := make(chan error, 1)
			go func() {
				var own uint64
				reply, err := c.Call(ctx, func(id uint64) *wire.Call { own = id; return &wire.Call{Id: id, Group: "g"} })
				if err == nil && reply.GetId() != own {
					t.Errorf("call %d got the reply to %d", own, reply.GetId())
				}
				result <- err
			}()
			return (<-sent).GetId(), result
		}
		ctx, cancel := context.WithCancel(t.Context())
		first, withdrawn := start(ctx)
		_, lost := start(t.Context())
		third, answered := start(t.Context())

		cancel()
		if err, message := <-withdrawn, <-sent; !errors.Is(err, context.Canceled) || message.GetId() != first || message.GetGroup() != "" {
			t.Errorf("a cancelled call gave %v, and sent %v", err, message)
		}
		replies <- []*wire.Reply{{Id: first}, {Id: third}, {Id: third}}
		if err := <-answered; err != nil || c.Waiting() != 1 {
			t.Errorf("an answered call gave %v, and %d wait", err, c.Waiting())
		}
		close(replies)
		if err := <-lost; !errors.Is(err, ErrLost) || !errors.Is(context.Cause(c.Life), io.EOF) {
			t.Errorf("a lost call gave %v, because %v", err, context.Cause(c.Life))
		}
	})
}
