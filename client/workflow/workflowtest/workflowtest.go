// Package workflowtest runs workflows in a unit test: with no cluster, with time skipped, and with steps replaced.
//
// It uses the cluster's own state machine, in memory, so its rules and limits are the real ones. A run is
// replayed after every wait, so most code that does not replay fails its test.
package workflowtest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/client/workflow/internal/engine"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	runs "github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/input/textfile"
	"github.com/decree/decree/internal/wire"
)

// These end a test that would go on for ever.
const maxTries, maxTurns = 200, 20_000

// Env stands for a cluster and one worker. Its methods are for the test's goroutine, and return once every run waits.
type Env struct {
	t           testing.TB
	definitions map[string]engine.Definition
	build       int
	turns       int

	// atomic keeps a crash from coming between an atomic step's replacement and its record, since nothing would roll that back.
	atomic sync.Mutex

	mu           sync.Mutex // steps have goroutines of their own
	state        *runs.State
	now          time.Time
	started      int
	replacements map[string]engine.Work
	calls        []string
	crashAfter   int
	failure      error
}

// New returns an Env whose worker has these workflows. Its time starts at midnight UTC on 1 January 2030.
func New(tb testing.TB, workflows ...workflow.Definition) *Env {
	tb.Helper()
	e := &Env{t: tb, state: runs.On(fsm.NewMemoryStore(), func(string) bool { return false }),
		now: time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC), replacements: map[string]engine.Work{}}
	e.Deploy(workflows...)
	tb.Cleanup(func() {
		for _, call := range slices.Sorted(maps.Keys(e.replacements)) {
			if !slices.Contains(e.Calls(), call) {
				tb.Logf("no replacement of %q has returned; is that the name of a step?", call)
			}
		}
	})
	return e
}

// WithCrashes runs a test, and then again for each call of a step or an undo that it made, with the worker crashing just
// after that call. A plain step is then called again, since its result was not logged. An atomic one has committed.
func WithCrashes(t *testing.T, test func(t *testing.T, env *Env), workflows ...workflow.Definition) {
	t.Helper()
	var calls []string
	t.Run("no crash", func(t *testing.T) {
		env := New(t, workflows...)
		test(t, env)
		calls = env.Calls()
	})
	for i, call := range calls {
		t.Run(fmt.Sprintf("crash %d after %s", i+1, call), func(t *testing.T) {
			env := New(t, workflows...)
			env.crashAfter = i + 1
			test(t, env)
		})
	}
}

// Deploy replaces the worker with one that has these workflows, as a new version of the program would.
func (e *Env) Deploy(workflows ...workflow.Definition) {
	e.t.Helper()
	e.definitions, e.build = map[string]engine.Definition{}, e.build+1
	for _, each := range workflows {
		e.definitions[each.Type()] = each.Engine()
	}
	e.work()
}

// Replace has fn called in place of every step of a name. An atomic step must be replaced, since there is no
// database. Nothing rolls back what fn has done, so have it fail before it changes anything.
func Replace[T any](e *Env, step string, fn func(context.Context) (T, error)) {
	e.replace(step, func(ctx context.Context) (string, error) {
		value, err := fn(ctx)
		if err != nil {
			return "", err
		}
		return engine.Encode("step's result", value, api.MaxWorkflowValueBytes)
	})
}

// ReplaceUndo is Replace for a step's undo.
func (e *Env) ReplaceUndo(step string, fn func(context.Context) error) {
	e.replace(undoPrefix+step, func(ctx context.Context) (string, error) { return "", fn(ctx) })
}

// Hang has a step never answer, so that a timer can win a race with it. Time is skipped only while no step runs.
func (e *Env) Hang(step string) {
	e.replace(step, func(context.Context) (string, error) { return "", engine.ErrHang })
}

func (e *Env) replace(call string, fn func(context.Context) (string, error)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.replacements[call] = engine.Work{Do: fn}
}

// Calls lists the tries that have ended, in order: a step by its name, and an undo as "undo " and its step's.
func (e *Env) Calls() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.calls)
}

// Now is the time that the workflows see. A step may call it too.
func (e *Env) Now() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.now
}

// Advance lets time pass, and fires each timer on the way.
func (e *Env) Advance(d time.Duration) {
	e.t.Helper()
	until := e.Now().Add(d)
	for e.skip(until.UnixMilli()) {
		e.work()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.now = until
}

// skip goes to the next timer, unless there is none by a time.
func (e *Env) skip(by int64) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	next := e.state.NextTimer()
	if next == 0 || next > by {
		return false
	}
	e.now = time.UnixMilli(max(next, e.now.UnixMilli())).UTC()
	e.state.Tick(&wire.RunTick{NowMs: e.now.UnixMilli()}, sagas.Env{})
	return true
}

// work drives the runs that wait for a worker, one at a time, until there is none.
func (e *Env) work() {
	e.t.Helper()
	for task := e.claim(); task != nil; task = e.claim() {
		logger := slog.New(slog.NewTextHandler(e.t.Output(), nil)).With("run", task.GetWorkflow().GetName())
		lease := &wire.RunLease{Name: task.GetWorkflow().GetName(), Fence: task.GetFence()}
		// After an error it waits for a worker again, or shows as stuck.
		_ = engine.New(context.Background(), engine.Config{Host: host{e, lease}, Definition: e.definitions[task.GetWorkflow().GetType()],
			Task: task, Now: func() int64 { return e.Now().UnixMilli() }, Logger: logger}).Drive()
		if e.turns++; e.turns == maxTurns {
			e.t.Fatalf("the runs have woken %d times, and go on; use Env.Advance for one that never ends", maxTurns)
		}
		if err := e.fail(nil); err != nil {
			e.t.Fatal(err)
		}
	}
}

// fail keeps the first error for the test's goroutine, and returns it.
func (e *Env) fail(err error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure == nil {
		e.failure = err
	}
	return e.failure
}

func (e *Env) claim() *api.WorkflowTask {
	e.mu.Lock()
	defer e.mu.Unlock()
	build := fmt.Sprint(e.build)
	for _, kind := range slices.Sorted(maps.Keys(e.definitions)) {
		for _, queue := range []runs.Queue{{Type: kind}, {Type: kind, Build: build}} {
			names, _, _ := e.state.Waiting(queue, 0, 1)
			for _, lease := range e.state.Claim(&wire.RunClaim{Worker: "the test", Build: build, Names: names}) {
				return e.state.Task(lease, new(runs.PageBytes))
			}
		}
	}
	return nil
}

// Replay fails the test unless the workflows' code matches a history, as "decree workflow history NAME --json" has
// written it to a file. It runs no step. Keep some histories of production, and replay them before each release.
func Replay(tb testing.TB, file string, workflows ...workflow.Definition) {
	tb.Helper()
	if err := replay(file, workflows); err != nil {
		tb.Errorf("%s: %v", file, err)
	}
}

func replay(path string, workflows []workflow.Definition) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	const maxMiB = 512
	text, err := textfile.Read(file, maxMiB)
	if err != nil {
		return err
	}
	var history api.WorkflowHistory
	if err := protojson.Unmarshal([]byte(text), &history); err != nil {
		return fmt.Errorf("it is not what decree workflow history --json prints: %w", err)
	}
	for _, each := range workflows {
		if each.Type() == history.GetWorkflow().GetType() {
			return engine.Replay(each.Engine(), &history)
		}
	}
	return errors.New("no workflow of its type is given: " + history.GetWorkflow().GetType())
}
