package route

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"
)

// batchBytes ends a message on a stream, which holds one item at least.
const batchBytes = 1 << 20

// outbox gathers what goes out on a stream, so that all that arrives during one
// send shares the next. Its size is bounded by the calls in flight.
type outbox[T proto.Message] struct {
	mu    sync.Mutex
	items []T
	wake  chan struct{}
}

func newOutbox[T proto.Message]() *outbox[T] { return &outbox[T]{wake: make(chan struct{}, 1)} }

func (o *outbox[T]) put(item T) {
	o.mu.Lock()
	o.items = append(o.items, item)
	o.mu.Unlock()
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// drain sends batches until that fails or the context ends.
func (o *outbox[T]) drain(ctx context.Context, send func([]T) error) error {
	for {
		select {
		case <-o.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		o.mu.Lock()
		items := o.items
		o.items = nil
		o.mu.Unlock()
		for len(items) > 0 {
			count := 1
			for bytes := 0; count < len(items); count++ {
				if bytes += proto.Size(items[count-1]); bytes >= batchBytes {
					break
				}
			}
			if err := send(items[:count]); err != nil {
				return err
			}
			items = items[count:]
		}
	}
}
