package workflow

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// smallRecord is the most bytes of one that shares a call, so that any number of them fit.
const smallRecord = api.MaxRecordsBytes/api.MaxRecordsAtOnce - 16

// recorder sends a partition's records, one call at a time. Those that come meanwhile share the next.
type recorder struct {
	mu    sync.Mutex
	queue []record
	wake  chan struct{}
}

type record struct {
	operation *api.WorkflowOperation
	done      chan error
}

// errUnlogged means that a record has to go through Execute.
var errUnlogged = errors.New("the record was not logged")

func (r *recorder) log(ctx context.Context, operation *api.WorkflowOperation) error {
	done := make(chan error, 1)
	r.mu.Lock()
	r.queue = append(r.queue, record{operation, done})
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// run sends until the context ends.
func (r *recorder) run(ctx context.Context, c *client.Client, partition uint32) {
	for {
		select {
		case <-r.wake:
		case <-ctx.Done():
			return
		}
		runtime.Gosched() // the runs that have just heard get to share this call
		r.mu.Lock()
		all := r.queue
		r.queue = nil
		r.mu.Unlock()
		var calls sync.WaitGroup
		for len(all) > api.MaxRecordsAtOnce {
			some := all[:api.MaxRecordsAtOnce]
			all = all[len(some):]
			calls.Go(func() { send(ctx, c, partition, some) })
		}
		if len(all) > 0 {
			send(ctx, c, partition, all)
		}
		calls.Wait()
	}
}

func send(ctx context.Context, c *client.Client, partition uint32, records []record) {
	request := &api.RecordWorkflowsRequest{Partition: partition, Records: make([]*api.WorkflowOperation, len(records))}
	for i, each := range records {
		request.Records[i] = each.operation
	}
	response, err := c.RecordWorkflows(ctx, request)
	for i, each := range records {
		// Execute finds out which of them a node objects to.
		if errors.Is(err, client.ErrInvalid) || slices.Contains(response.GetUnlogged(), uint32(i)) {
			each.done <- errUnlogged
		} else {
			each.done <- err
		}
	}
}
