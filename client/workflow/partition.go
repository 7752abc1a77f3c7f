package workflow

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
	"github.com/decree/decree/internal/pace"
)

const (
	// pollWait is short, since a node that shuts down waits for the calls that it has.
	pollWait = 2 * time.Second
	// renewPause lets three renewals in a row fail.
	renewPause = api.WorkflowLease / 5
	// cutOffAfter is how long steps go on without a renewal. It may be the cluster that is down, and then nobody else has the runs.
	cutOffAfter = 30 * time.Second
	// blockedAfter is how long a function may take from one call of its Context to the next. It is counted in renewals, so that a pause of the process is none.
	blockedAfter = 10 * time.Second
)

var pollPause = pace.Backoff{First: 50 * time.Millisecond, Max: time.Second, Jitter: 0.2}

// partition is one shard's share of a worker. Each polls and renews by itself, so that one which is down holds up no other.
type partition struct {
	*server
	number   uint32
	runs     sync.WaitGroup
	recorder recorder

	holding sync.Mutex
	held    map[uint64]*lease // by fence
	// failures counts the renewals since one was answered.
	failures atomic.Int64
}

// lease is a run that the worker holds.
type lease struct {
	*engine.Execution
	// drop lets go of it, once.
	drop func()
	// stretch is the function's latest that was seen under way, and looks how often it was.
	stretch uint64
	looks   int
}

func (p *partition) leases() map[uint64]*lease {
	p.holding.Lock()
	defer p.holding.Unlock()
	return maps.Clone(p.held)
}

// parkBlocked gives up the runs whose function hangs. Nothing can end its goroutine.
func (p *partition) parkBlocked(work *sync.WaitGroup) {
	for _, l := range p.leases() {
		if stretch := l.Stretch(); stretch == 0 || stretch != l.stretch {
			l.stretch, l.looks = stretch, 0
		} else if l.looks++; l.looks == int(blockedAfter/renewPause) {
			work.Go(func() {
				defer l.drop()
				l.Abandon("its function has been blocked for " + blockedAfter.String() + "; only a step may wait or do I/O")
			})
		}
	}
}

func (p *partition) serve() {
	renewing, stop := context.WithCancel(context.WithoutCancel(p.ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() { p.recorder.run(renewing, p.client, p.number) })
	renewer.Go(func() {
		for pace.Pause(renewing, renewPause) {
			renewer.Go(func() { p.renew(renewing) }) // one that hangs must not delay the next
			p.parkBlocked(&renewer)
		}
	})
	for failures, known := 0, false; p.ctx.Err() == nil; {
		switch err := p.poll(known); {
		case err == nil || p.ctx.Err() != nil:
			failures, known = 0, true
		case errors.Is(err, client.ErrDenied) || errors.Is(err, client.ErrInvalid):
			p.fail(err)
		default:
			if failures++; failures == 2 {
				p.Logger.Warn("the worker cannot take runs, and keeps trying", "partition", p.number, "error", err)
			}
			pace.Pause(p.ctx, pollPause.Delay(failures))
		}
	}
	p.runs.Wait()
	stop()
	renewer.Wait()
}

// poll takes the runs that wait. A poll that waits keeps its slots from the other partitions, so it has only a share of the free
// ones. If that is none, it waits without any, and then asks again. The first does not wait: it finds out how many there are.
func (p *partition) poll(wait bool) error {
	request := p.request(p.number)
	slots := p.reserve(min(api.MaxPolledRuns, (cap(p.slots)-len(p.slots))/(2*p.cover(0))))
	if request.Limit = uint32(slots); wait {
		request.WaitMs = uint32(pollWait.Milliseconds())
	}
	response, err := p.take(request)
	if err != nil || !response.GetAvailable() {
		return err
	}
	select {
	case p.slots <- struct{}{}:
	case <-p.ctx.Done():
		return nil
	}
	request.Limit, request.WaitMs = uint32(1+p.reserve(api.MaxPolledRuns-1)), 0
	_, err = p.take(request)
	return err
}

// take makes a poll whose slots are reserved.
func (p *partition) take(request *api.PollWorkflowsRequest) (*api.PollWorkflowsResponse, error) {
	ctx, cancel := context.WithTimeout(p.ctx, 3*pollWait)
	defer cancel()
	response, err := p.client.PollWorkflows(ctx, request)
	p.cover(response.GetPartitions())
	p.free(int(request.GetLimit()) - len(response.GetTasks()))
	told, heard := response.GetNowMs(), time.Now()
	for _, task := range response.GetTasks() {
		p.begin(task, func() int64 { return told + time.Since(heard).Milliseconds() })
	}
	return response, err
}

func (p *partition) begin(task *api.WorkflowTask, now func() int64) {
	logger := p.Logger.With("workflow", task.GetWorkflow().GetType(), "run", task.GetWorkflow().GetName())
	ctx, span := p.spanOf(task.GetWorkflow())
	x := engine.New(ctx, engine.Config{Host: host{p.client, p.tracer, p.number, &p.recorder}, Definition: p.definitions[task.GetWorkflow().GetType()],
		Task: task, Now: now, Linger: true, Logger: logger})
	l := &lease{Execution: x, drop: sync.OnceFunc(func() {
		defer p.runs.Done()
		defer span.End()
		defer p.free(1)
		p.holding.Lock()
		defer p.holding.Unlock()
		delete(p.held, task.GetFence())
	})}
	p.holding.Lock()
	defer p.holding.Unlock()
	p.held[task.GetFence()] = l
	p.runs.Add(1)
	go func() {
		pace.GrowStack()
		defer l.drop()
		if err := x.Drive(); err != nil {
			logger.Debug("the worker has given a run up", "because", err)
		}
	}()
}

// spanOf begins the span of one lease, if the run is traced. Whatever span the worker's own context has is not the run's.
func (s *server) spanOf(run *api.Workflow) (context.Context, trace.Span) {
	ctx := trace.ContextWithSpanContext(s.ctx, trace.SpanContext{})
	if run.GetTrace() == "" {
		return ctx, trace.SpanFromContext(ctx)
	}
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": run.GetTrace()})
	return s.tracer.Start(ctx, "workflow "+run.GetType(), trace.WithAttributes(attribute.String("decree.run", run.GetName()), attribute.String("decree.worker", s.Name)))
}

func (p *partition) renew(ctx context.Context) {
	held := p.leases()
	if len(held) == 0 {
		p.failures.Store(0)
		return
	}
	request := &api.RenewWorkflowsRequest{Partition: p.number, Worker: p.Name}
	for _, x := range held {
		request.Leases = append(request.Leases, x.Lease())
	}
	ctx, cancel := context.WithTimeout(ctx, api.WorkflowLease)
	defer cancel()
	response, err := p.client.RenewWorkflows(ctx, request)
	if err == nil {
		p.failures.Store(0)
	} else if p.failures.Add(1) > int64(cutOffAfter/renewPause) { // the polls report it
		for _, x := range held {
			x.Hear(&api.WorkflowNews{Lost: true})
		}
	}
	for _, news := range response.GetNews() {
		if x := held[news.GetFence()]; x != nil {
			x.Hear(news)
		}
	}
}
