// Package batch gathers the messages for a stream, so that all that arrive during one send share the next.
// Every stream's calling end is a Caller. Its serving end is a Queue of replies, with Running if calls can be withdrawn.
package batch

import (
	"context"
	"runtime"
	"sync"

	"google.golang.org/protobuf/proto"
)

// maxBytes ends a batch, which holds one message at least.
const maxBytes = 1 << 20

// Queue is safe for concurrent use. Its size is bounded by the calls in flight.
type Queue[T proto.Message] struct {
	mu    sync.Mutex
	items []T
	wake  chan struct{}
}

// NewQueue returns an empty queue.
func NewQueue[T proto.Message]() *Queue[T] { return &Queue[T]{wake: make(chan struct{}, 1)} }

// Put adds a message.
func (q *Queue[T]) Put(item T) {
	q.mu.Lock()
	q.items = append(q.items, item)
	q.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// Len counts the messages that wait for the next send.
func (q *Queue[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.items)
}

// Drain sends batches until that fails or the context ends.
func (q *Queue[T]) Drain(ctx context.Context, send func([]T) error) error {
	for {
		select {
		case <-q.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		runtime.Gosched() // to those who are about to add theirs
		q.mu.Lock()
		items := q.items
		q.items = nil
		q.mu.Unlock()
		for len(items) > 0 {
			count := 1
			for bytes := 0; count < len(items); count++ {
				if bytes += proto.Size(items[count-1]); bytes >= maxBytes {
					break
				}
			}
			if err := send(items[:count]); err != nil {
				return err
			}
			clear(items[:count]) // or they would stay in memory until the last is sent
			items = items[count:]
		}
	}
}
