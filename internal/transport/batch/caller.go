package batch

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"
)

// ErrLost is the error of a call whose stream ended. The call may have been sent.
var ErrLost = errors.New("the connection was lost")

// Caller is the calling end of one stream. It numbers the calls, from 1, and matches the replies to them.
type Caller[Call proto.Message, Reply interface{ GetId() uint64 }] struct {
	// Life is the context to open the stream with, and End ends it, with a cause.
	Life context.Context
	End  context.CancelCauseFunc
	// Out holds the calls that are not sent yet.
	Out    *Queue[Call]
	cancel func(id uint64) Call

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan Reply
}

// NewCaller returns a caller that ends with the context. cancel makes the message that withdraws a call, unless it is nil.
func NewCaller[Call proto.Message, Reply interface{ GetId() uint64 }](ctx context.Context, cancel func(id uint64) Call) *Caller[Call, Reply] {
	life, end := context.WithCancelCause(ctx)
	return &Caller[Call, Reply]{Life: life, End: end, Out: NewQueue[Call](), cancel: cancel, waiting: map[uint64]chan Reply{}}
}

// Run carries calls and replies until either way fails. Both functions must fail once Life has ended.
func (c *Caller[Call, Reply]) Run(send func([]Call) error, receive func() ([]Reply, error)) {
	go func() { c.End(c.Out.Drain(c.Life, send)) }()
	replies, err := receive()
	for ; err == nil; replies, err = receive() {
		for _, reply := range replies {
			if waiter := c.remove(reply.GetId()); waiter != nil {
				waiter <- reply
			}
		}
	}
	c.End(err)
}

// Call sends the message that build makes for an id, and waits for its reply. It fails with ErrLost, or the context's error.
func (c *Caller[Call, Reply]) Call(ctx context.Context, build func(id uint64) Call) (Reply, error) {
	return c.Send(build).Wait(ctx)
}

// Pending is a call whose reply somebody has to wait for.
type Pending[Call proto.Message, Reply interface{ GetId() uint64 }] struct {
	caller *Caller[Call, Reply]
	id     uint64
	waiter chan Reply
}

// Send is the first half of Call. The calls of one goroutine go out in its order.
func (c *Caller[Call, Reply]) Send(build func(id uint64) Call) Pending[Call, Reply] {
	waiter := make(chan Reply, 1)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.waiting[id] = waiter
	c.mu.Unlock()
	c.Out.Put(build(id))
	return Pending[Call, Reply]{c, id, waiter}
}

// Wait is the second half of Call.
func (p Pending[Call, Reply]) Wait(ctx context.Context) (none Reply, _ error) {
	c, id := p.caller, p.id
	select {
	case reply := <-p.waiter:
		return reply, nil
	case <-c.Life.Done():
		return none, ErrLost
	case <-ctx.Done():
		if c.remove(id); c.cancel != nil {
			c.Out.Put(c.cancel(id))
		}
		return none, ctx.Err()
	}
}

// Waiting counts the calls that have no reply yet.
func (c *Caller[Call, Reply]) Waiting() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.waiting)
}

func (c *Caller[Call, Reply]) remove(id uint64) chan Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiter := c.waiting[id]
	delete(c.waiting, id)
	return waiter
}
