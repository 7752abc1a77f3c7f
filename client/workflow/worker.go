package workflow

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
)

const defaultMaxRuns = 1000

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
		if _, twice := s.definitions[each.Type()]; twice {
			return fmt.Errorf("the workflow %q is given twice", each.Type())
		}
		if each.Engine().Body == nil {
			return fmt.Errorf("the workflow %q has no function", each.Type())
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
		p := &partition{server: s, number: s.covered, held: map[uint64]*lease{}, recorder: recorder{wake: make(chan struct{}, 1)}}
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
