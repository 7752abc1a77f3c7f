package saga_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/internal/workflow/saga"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/sagatest"
)

var must = clustertest.Must

// startMany returns the last saga's state.
func startMany(t *testing.T, c *sagatest.Coordinator, prefix string, count int, text string, wait bool) string {
	t.Helper()
	parsed, err := definition.Parse(text, definition.Options{Allow: c.Caller.Check})
	must(t, err)
	var state atomic.Value
	all, ctx := errgroup.WithContext(clustertest.Context(t))
	all.SetLimit(4096)
	for i := range count {
		all.Go(func() error {
			start := &wire.SagaStart{Name: fmt.Sprint(prefix, i), Id: fmt.Sprint(prefix, i), Plan: parsed.Plan}
			call := &wire.SagaCall{Kind: &wire.SagaCall_Command{Command: &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: start}}}}
			if wait {
				call.Wait = int64(clustertest.Patience)
			}
			answer, err := c.Sagas.Ask(ctx, start.GetName(), call)
			state.Store(answer.GetSaga().GetState())
			return err
		})
	}
	must(t, all.Wait())
	return fmt.Sprint(state.Load())
}

func serve(t *testing.T, handle http.HandlerFunc) (definition string) {
	t.Helper()
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return fmt.Sprintf("steps: [{name: a, action: %q}, {name: b, action: %[1]q}]\nretry: {call_timeout: 5m}", server.URL)
}

func TestSleepingSagasCostNoGoroutine(t *testing.T) {
	c := sagatest.Start(t)
	startMany(t, c, "first-", 1, "steps: [{name: nap, sleep: 1h}]", false)
	before := runtime.NumGoroutine()
	if state := startMany(t, c, "sleeper-", 20_000, "steps: [{name: nap, sleep: 1h}]", false); state != api.SagaRunning {
		t.Fatalf("a sleeper is %s", state)
	}
	clustertest.Eventually(t, func() error {
		if more := runtime.NumGoroutine() - before; more > 10 {
			return fmt.Errorf("there are %d goroutines more", more)
		}
		return nil
	})
	// Nor do they hold a new leader up.
	must(t, c.Restart(t.Context()))
	if state := startMany(t, c, "busy-", 1, serve(t, func(http.ResponseWriter, *http.Request) {}), true); state != api.SagaCompleted {
		t.Errorf("a saga among the sleepers is %s", state)
	}
}

func TestTwoStepsTakeThreeEntries(t *testing.T) {
	c, text := sagatest.Start(t), serve(t, func(http.ResponseWriter, *http.Request) {})
	startMany(t, c, "first-", 1, text, true)
	before := c.Shard.Committed()
	if state := startMany(t, c, "second-", 1, text, true); state != api.SagaCompleted || c.Shard.Committed() != before+3 {
		t.Errorf("it is %s after %d entries", state, c.Shard.Committed()-before)
	}
}

func TestASlowServiceGetsBoundedCallsAndDelaysNoOther(t *testing.T) {
	c := sagatest.Start(t)
	hanging, release := context.WithCancel(t.Context())
	var calls atomic.Int64
	const stalled = 5 * callout.DefaultCalls
	startMany(t, c, "slow-", stalled, serve(t, func(http.ResponseWriter, *http.Request) { calls.Add(1); <-hanging.Done() }), false)
	called := func(want int64) func() error {
		return func() error {
			if got := calls.Load(); got != want {
				return fmt.Errorf("the slow service got %d calls, want %d", got, want)
			}
			return nil
		}
	}
	clustertest.Eventually(t, called(callout.DefaultCalls))
	if state := startMany(t, c, "quick-", 200, serve(t, func(http.ResponseWriter, *http.Request) {}), true); state != api.SagaCompleted {
		t.Errorf("a saga at the quick service is %s", state)
	}
	must(t, called(callout.DefaultCalls)())
	release()
	clustertest.Eventually(t, called(2*stalled))
}

func TestAnIDIsSafeInAQueryAndFitsABarrierTable(t *testing.T) {
	if id := saga.NewID("a&op=cancel é/"+strings.Repeat("x", 200), fsm.ID{High: 1}); !regexp.MustCompile(`^[\w.-]{1,128}$`).MatchString(id) {
		t.Errorf("the id is %q", id)
	}
}
