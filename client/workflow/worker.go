package workflow

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
	"github.com/decree/decree/internal/pace"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const (
	defaultMaxRuns = 1000
	// pollWait is short, since a node that shuts down waits for the calls that it has.
	pollWait = 2 * time.Second
	// renewPause lets three renewals in a row fail.
	renewPause = api.WorkflowLease / 5
	// cutOffAfter is how long steps go on without a renewal. It may be the cluster that is down, and then nobody else has the runs.
	cutOffAfter = 30 * time.Second
)

var pollPause = pace.Backoff{First: 50 * time.Millisecond, Max: time.Second, Jitter: 0.2}

// Worker is the settings of a process that runs workflows.
type Worker struct {
	// MaxRuns is how many it has in memory at a time: 1,000 by default, and 10,000 at most. One that sleeps does not count.
	MaxRuns int
	// Name shows with the runs that it holds. The default is the machine's name and the process id.
	Name string
	// Build changes with the code. A run that has diverged is offered to each other build. The default is a hash of the program.
	Build string
	// Logger is slog's default unless set.
	Logger *slog.Logger
	// TracerProvider makes the spans of the steps of runs whose start was traced. The default is OpenTelemetry's global one.
	TracerProvider trace.TracerProvider
}

// Serve is [Worker.Serve] with the default settings.
func Serve(ctx context.Context, c *client.Client, workflows ...Definition) error {
	return Worker{}.Serve(ctx, c, workflows...)
}

// Serve runs workflows until the context ends. It then cancels the steps under way, hands their runs on, and returns nil.
// It outlasts an outage of the cluster, and returns an error only if it is set up wrongly or its token is refused.
func (w Worker) Serve(ctx context.Context, c *client.Client, workflows ...Definition) error {
	s := &server{Worker: w, client: c, definitions: map[string]engine.Definition{}, limits: map[string]uint32{}}
	if err := s.setUp(workflows); err != nil {
		return invalid(err)
	}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	s.cover(1)
	<-s.ctx.Done()
	s.partitions.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(s.ctx)
}

// server is a Worker at work.
type server struct {
	Worker
	client      *client.Client
	definitions map[string]engine.Definition
	limits      map[string]uint32
	tracer      trace.Tracer
	ctx         context.Context
	fail        context.CancelCauseFunc
	// slots has an element for each run that it holds, or has asked for.
	slots chan struct{}

	partitions sync.WaitGroup
	mu         sync.Mutex
	covered    uint32
}

func (s *server) setUp(workflows []Definition) error {
	for _, each := range workflows {
		if _, twice := s.definitions[each.Type()]; twice || each.Engine().Body == nil {
			return fmt.Errorf("the workflow %q is given twice, or has no function", each.Type())
		}
		if s.definitions[each.Type()] = each.Engine(); each.Engine().Limit > 0 {
			s.limits[each.Type()] = each.Engine().Limit
		}
	}
	if s.MaxRuns < 0 || s.MaxRuns > api.MaxRenewedLeases {
		return fmt.Errorf("MaxRuns is %d; it may be at most %d", s.MaxRuns, api.MaxRenewedLeases)
	}
	machine, _ := os.Hostname() // the process id will do
	s.Name, s.Logger = cmp.Or(s.Name, fmt.Sprintf("%s:%d", machine, os.Getpid())), cmp.Or(s.Logger, slog.Default())
	if s.Build == "" {
		s.Build = ownBuild()
	}
	s.tracer = cmp.Or(s.TracerProvider, otel.GetTracerProvider()).Tracer("github.com/decree/decree/client/workflow")
	s.slots = make(chan struct{}, cmp.Or(s.MaxRuns, defaultMaxRuns))
	return s.request(0).Validate()
}

// ownBuild is random if the program cannot be read. That costs each diverged run one more replay.
var ownBuild = sync.OnceValue(func() string {
	path, _ := os.Executable()
	program, err := os.Open(path)
	if err != nil {
		return rand.Text()
	}
	defer program.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, program); err != nil {
		return rand.Text()
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil))
})

func (s *server) request(partition uint32) *api.PollWorkflowsRequest {
	return &api.PollWorkflowsRequest{Partition: partition, Worker: s.Name, Build: s.Build, Types: slices.Collect(maps.Keys(s.definitions)), Limits: s.limits}
}

// cover has so many partitions served, and returns how many are.
func (s *server) cover(count uint32) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.covered < count; s.covered++ {
		p := &partition{server: s, number: s.covered, held: map[uint64]*engine.Execution{}}
		s.partitions.Go(p.serve)
	}
	return int(s.covered)
}

// reserve takes up to so many slots without waiting, and counts them.
func (s *server) reserve(most int) (taken int) {
	for ; taken < most; taken++ {
		select {
		case s.slots <- struct{}{}:
		default:
			return taken
		}
	}
	return taken
}

func (s *server) free(slots int) {
	for range slots {
		<-s.slots
	}
}

// partition is one shard's share of a worker. Each polls and renews by itself, so that one which is down holds up no other.
type partition struct {
	*server
	number uint32
	runs   sync.WaitGroup

	holding sync.Mutex
	held    map[uint64]*engine.Execution // by fence
	// failures counts the renewals since one was answered.
	failures atomic.Int64
}

func (p *partition) serve() {
	renewing, stop := context.WithCancel(context.WithoutCancel(p.ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for pace.Pause(renewing, renewPause) {
			renewer.Go(func() { p.renew(renewing) }) // one that hangs must not delay the next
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
	x := engine.New(ctx, engine.Config{Host: host{p.client, p.tracer, p.number}, Definition: p.definitions[task.GetWorkflow().GetType()],
		Task: task, Now: now, Linger: true, Logger: logger})
	p.holding.Lock()
	defer p.holding.Unlock()
	p.held[task.GetFence()] = x
	p.runs.Go(func() {
		defer span.End()
		defer p.free(1)
		defer func() {
			p.holding.Lock()
			defer p.holding.Unlock()
			delete(p.held, task.GetFence())
		}()
		if err := x.Drive(); err != nil {
			logger.Debug("the worker has given a run up", "because", err)
		}
	})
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
	p.holding.Lock()
	held := maps.Clone(p.held)
	p.holding.Unlock()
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
