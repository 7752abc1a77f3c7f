package workflows

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestRuns(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	for name, test := range map[string]func(*testing.T, clustertest.Cluster){
		"a name has one run": oneRun, "a start and a signal commit with their transaction": inTransactions, "children": children,
		"a cancel reaches a step": cancelsStep, "a long run stays in memory": longRun, "a small worker": smallWorker, "a new build": newBuild, "HTTP": overHTTP,
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

func oneRun(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	ctx := clustertest.Context(t)
	run, err := order.Start(ctx, c.Client, "once", 5)
	must(t, err)
	must(t, run.Signal(ctx, "approved", "early"))
	serve(t, c.Client, workflow.Worker{}, order)
	for range 2 {
		if got, err := order.Run(ctx, c.Client, "once", 5); got != "early" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	}
	c.Expect(t, "once", "5")
	_, reused := order.Start(ctx, c.Client, "once", 6)
	_, refused := order.Run(ctx, c.Client, "overdrawn", -1)
	_, missing := order.Find(c.Client, "nobody").Result(ctx)
	_, invalid := order.Start(ctx, c.Client, "", 1)
	for err, want := range map[error]error{reused: client.ErrNameReused, refused: client.ErrAborted, missing: client.ErrNotFound, invalid: client.ErrInvalid,
		run.Cancel(ctx, ""): client.ErrWrongState, order.Find(c.Client, "nobody").Signal(ctx, "a", nil): client.ErrNotFound} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func inTransactions(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	ctx := clustertest.Context(t)
	serve(t, c.Client, workflow.Worker{}, order)
	start, err := order.StartOp("joint", 1)
	must(t, err)
	if _, err := c.Client.Do(ctx, start, client.CheckExists("a"), client.CheckExists("b")); !errors.Is(err, client.ErrCheckFailed) {
		t.Fatal(err)
	}
	if _, err := c.Client.GetWorkflow(ctx, "joint"); !errors.Is(err, client.ErrNotFound) {
		t.Fatalf("an aborted start: %v", err)
	}
	must(t, c.Client.Transact(ctx, func(tx *client.Tx) error { tx.Apply(start, client.Put("a", "1"), client.Put("b", "1")); return nil }))
	_, err = c.Client.GetWorkflow(ctx, "joint")
	must(t, err)
	if _, err := c.Client.Do(ctx, client.SignalWorkflow("joint", "approved", `"no"`), client.CheckMissing("a")); !errors.Is(err, client.ErrCheckFailed) {
		t.Fatal(err)
	}
	for range 2 {
		_, err = c.Client.DoNamed(ctx, "approval", client.SignalWorkflow("joint", "approved", `"yes"`))
		must(t, err)
	}
	if _, err := c.Client.DoNamed(ctx, "approval", client.SignalWorkflow("joint", "approved", `"other"`)); !errors.Is(err, client.ErrNameReused) {
		t.Errorf("another signal under the name: %v", err)
	}
	if got, err := order.Find(c.Client, "joint").Result(ctx); got != "yes" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func children(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	ctx := clustertest.Context(t)
	part := workflow.Define("part", func(w *workflow.Context, n int) (int, error) {
		if n == 0 {
			panic("it needs an operator")
		}
		return n, errors.Join(add(w, "parts", 1), w.Sleep("nap", 300*time.Millisecond))
	})
	whole := workflow.Define("whole", func(w *workflow.Context, _ none) (sum int, _ error) {
		var all []workflow.Branch
		for n := range 12 {
			all = append(all, workflow.Go(w, func(w *workflow.Context) (none, error) {
				n, err := workflow.Child(w, "part", part, n)
				sum += n
				return none{}, err
			}))
		}
		err := workflow.All(w, all...)
		return sum, err
	})
	serve(t, c.Client, workflow.Worker{}, part, whole)
	run, err := whole.Start(ctx, c.Client, "whole", none{}, workflow.Label("team", "blue"))
	must(t, err)
	clustertest.Eventually(t, func() error {
		for stuck, err := range c.Client.Workflows(ctx, &api.ListWorkflowsRequest{State: api.SagaStuck, Label: []string{"team=blue"}}) {
			must(t, err)
			_, err = c.Client.SteerWorkflow(ctx, &api.SteerWorkflowRequest{Name: stuck.GetName(), Action: api.SteerWorkflowRequest_end_completed, Value: "100"})
			return err
		}
		return errors.New("no child is stuck")
	})
	if sum, err := run.Result(ctx); sum != 166 || err != nil {
		t.Errorf("got %d, %v", sum, err)
	}
	c.Expect(t, "parts", "11")
}

func cancelsStep(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	ctx := clustertest.Context(t)
	var running, overlaps atomic.Int32
	slow := workflow.Define("slow", func(w *workflow.Context, _ none) (none, error) {
		return workflow.Step(w, "wait", func(ctx context.Context) (none, error) {
			running.Add(1)
			defer running.Add(-1)
			<-ctx.Done()
			return none{}, ctx.Err()
		}, workflow.Timeout(time.Hour), workflow.Undo(func(context.Context) error { overlaps.Add(1 + running.Load()); return nil }))
	})
	stop := serve(t, c.Client, workflow.Worker{Name: "first"}, slow)
	run, err := slow.Start(ctx, c.Client, "slow", none{})
	must(t, err)
	await(t, c, "slow", func(run *api.Workflow) bool { return running.Load() == 1 && run.GetStep() == "wait" })
	stop()
	if run, err := run.Show(ctx); err != nil || !run.GetQueued() || run.GetError() != "" {
		t.Errorf("its worker has stopped, and the run is %v, %v", run, err)
	}
	serve(t, c.Client, workflow.Worker{Name: "second"}, slow)
	await(t, c, "slow", func(run *api.Workflow) bool { return running.Load() == 1 && run.GetWorker() == "second" })
	must(t, run.Cancel(ctx, "enough"))
	if _, err := run.Result(ctx); !errors.Is(err, client.ErrAborted) || overlaps.Load() != 1 {
		t.Errorf("got %v, and %d undos and overlaps", err, overlaps.Load())
	}
}

func longRun(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	ctx := clustertest.Context(t)
	var replays atomic.Int32
	long := workflow.Define("long", func(w *workflow.Context, _ none) (total int, _ error) {
		replays.Add(1)
		for i := range 1100 { // more than a page
			text, err := workflow.Step(w, "count", func(context.Context) (string, error) { return strings.Repeat("x", i%2*5000), nil })
			if total += len(text); err != nil {
				return 0, err
			}
		}
		return total, workflow.All(w, workflow.Go(w, func(w *workflow.Context) (none, error) { return workflow.Await[none](w, "go", 0) }))
	})
	stop := serve(t, c.Client, workflow.Worker{}, long)
	run, err := long.Start(ctx, c.Client, "long", none{})
	must(t, err)
	await(t, c, "long", func(run *api.Workflow) bool { return run.GetAwaitedSignal() == "go" })
	if stop(); replays.Load() > 10 { // an election may cost one
		t.Errorf("it was replayed %d times", replays.Load())
	}
	serve(t, c.Client, workflow.Worker{}, long)
	must(t, run.Signal(ctx, "go", nil))
	history, historyErr := c.Client.WorkflowHistory(ctx, "long")
	if total, err := run.Result(ctx); total != 550*5000 || err != nil || len(history.GetEvents()) < 2202 {
		t.Errorf("got %d, %v, and %d events, %v", total, err, len(history.GetEvents()), historyErr)
	}
}

func smallWorker(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	ctx := clustertest.Context(t)
	var running atomic.Int32
	full := make(chan struct{})
	fill := sync.OnceFunc(func() { close(full) })
	busy := workflow.Define("busy", func(w *workflow.Context, _ none) (int32, error) {
		return workflow.Step(w, "work", func(context.Context) (int32, error) {
			now := running.Add(1)
			defer running.Add(-1)
			if now == 2 {
				fill()
			}
			<-full
			return now, nil
		})
	})
	serve(t, c.Client, workflow.Worker{MaxRuns: 2}, busy)
	var all errgroup.Group
	for i := range 30 {
		all.Go(func() error {
			together, err := busy.Run(ctx, c.Client, fmt.Sprint("busy-", i), none{})
			if together > 2 {
				return fmt.Errorf("%d runs at once", together)
			}
			return err
		})
	}
	must(t, all.Wait())
}

func newBuild(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	ctx := clustertest.Context(t)
	stop := serve(t, c.Client, workflow.Worker{Build: "1"}, order)
	run, err := order.Start(ctx, c.Client, "changed", 1)
	must(t, err)
	await(t, c, "changed", asleep)
	stop()
	serve(t, c.Client, workflow.Worker{Build: "2"}, workflow.Define("order", func(w *workflow.Context, _ int64) (string, error) { return "", w.Sleep("new", 0) }))
	must(t, run.Signal(ctx, "approved", "late"))
	if shown := await(t, c, "changed", in(api.WorkflowDiverged)); !strings.Contains(shown.GetError(), `the atomic step "add changed", and the code has the sleep "new"`) {
		t.Errorf("the run is %v", shown)
	}
	serve(t, c.Client, workflow.Worker{Build: "3"}, order)
	if got, err := run.Result(ctx); got != "late" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// overHTTP is a worker with no SDK, as docs/workflow-protocol.md has it.
func overHTTP(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	call := func(method, path, body string, status int, pieces ...string) string {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), method, c.Nodes[1].URL(path), strings.NewReader(body))
		must(t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := c.Web().Do(request)
		must(t, err)
		defer response.Body.Close()
		data, err := io.ReadAll(response.Body)
		must(t, err)
		text := strings.NewReplacer(": ", ":", ", ", ",").Replace(string(data))
		for _, piece := range append(pieces, "") {
			if response.StatusCode != status || !strings.Contains(text, piece) {
				t.Fatalf("%s gives %d and %s; want %d and %s", path, response.StatusCode, text, status, piece)
			}
		}
		return text
	}
	call("POST", "/v1/workflow/start?type=bare&name=bare&label=a=1", `{"x": 1, "y": 2}`, 200, `"state":"running"`, `"replayed":false`)
	call("POST", "/v1/workflow/start?type=bare&name=bare", "\ufeff{\"y\":2,\r\n\"x\":1}", 200, `"replayed":true`)
	call("POST", "/v1/workflow/start?type=bare&name=bare", `{"x": 2}`, 409)
	call("POST", "/v1/workflow/start?type=bare&name=other", `{"x"`, 400, "not JSON")
	call("POST", "/v1/workflow/signal?name=bare&signal_name=go", `[1]`, 200)
	call("POST", "/v1/workflow/resolve?name=bare", ``, 400, "not stuck")
	fence, partition := "", 0
	for ; fence == ""; partition++ {
		tasks := call("POST", "/v1/workflow/poll", fmt.Sprintf(`{"partition": %d, "worker": "curl", "build": "1", "types": ["bare"], "limit": 1}`, partition), 200)
		_, fence, _ = strings.Cut(tasks, `"fence":"`)
		fence, _, _ = strings.Cut(fence, `"`)
	}
	call("POST", "/v1/workflow/renew", fmt.Sprintf(`{"partition": %d, "leases": [{"name": "bare", "fence": %s}]}`, partition-1, fence), 200, `"value":"[1]"`)
	end := `{"operations": [{"workflow": {"name": "bare", "record": {"fence": %s, "position": 1, "events": [{"kind": "completed", "value": "{\"ok\":true}"}]}}}]}`
	call("POST", "/v1/txn", fmt.Sprintf(end, fence+"0"), 200, `"cause":"fenced"`)
	call("POST", "/v1/txn", fmt.Sprintf(end, fence), 200, `"outcome":"committed"`)
	call("GET", "/v1/workflow/show?name=bare&wait=true", "", 200, `"state":"completed","result":{"ok":true}`)
	call("GET", "/v1/workflow/list?label=a=1", "", 200, `"name":"bare"`)
	call("GET", "/v1/workflow/history?name=bare", "", 200, `"kind":"completed"`)
	call("GET", "/v1/workflow/show?name=nobody", "", 404)
}

func TestAFunctionThatBlocksIsParkedAndLetsItsWorkerStop(t *testing.T) {
	clustertest.Parallel(t)
	c, free := clustertest.Start(t, 1), make(chan none)
	defer close(free)
	blocking := workflow.Define("blocking", func(*workflow.Context, none) (none, error) { return <-free, nil })
	stop := serve(t, c.Client, workflow.Worker{}, blocking)
	_, err := blocking.Start(t.Context(), c.Client, "blocked", none{})
	must(t, err)
	if run := await(t, c, "blocked", in(api.SagaStuck)); !strings.Contains(run.GetError(), "blocked for 10s") {
		t.Errorf("it is %v", run)
	}
	stop()
	must(t, blocking.Find(c.Client, "blocked").Cancel(t.Context(), ""))
	if _, err := order.Find(c.Client, "blocked").Result(t.Context()); !errors.Is(err, client.ErrNameReused) {
		t.Errorf("as a run of another type it gives %v", err)
	}
}

func TestTheCommandLine(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1)
	refund := workflow.Define("refund", func(w *workflow.Context, _ none) (int, error) {
		return workflow.Step(w, "call", func(context.Context) (int, error) { panic("no bank") })
	})
	serve(t, c.Client, workflow.Worker{}, order, refund)
	for _, name := range []string{"refund-1", "refund-2", "refund-3"} {
		_, err := refund.Start(t.Context(), c.Client, name, none{})
		must(t, err)
		await(t, c, name, in(api.SagaStuck))
	}
	t.Run("scripts", func(t *testing.T) { testscript.Run(t, c.Scripts(t)) })
}

func TestRunsOutliveTheirNodesAndAreStuckInARestore(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3, "--snapshot-entries", "16", "--shards", "2")
	ctx := clustertest.Context(t)
	stop := serve(t, c.Client, workflow.Worker{}, order)
	for i := range 20 {
		_, err := order.Start(ctx, c.Client, fmt.Sprint("order-", i), 1)
		if must(t, err); i == 10 {
			localcluster.Kill(c.LeaderOf(t, route.Coordinator))
		}
	}
	for i := range 20 {
		await(t, c, fmt.Sprint("order-", i), func(run *api.Workflow) bool { return asleep(run) && run.GetAwaitedSignal() != "" })
	}
	localcluster.Kill(c.Nodes...)
	c.Revive(t)
	backup := c.Backup(t)
	for i := range 20 {
		run := order.Find(c.Client, fmt.Sprint("order-", i))
		must(t, run.Signal(ctx, "approved", "yes"))
		_, err := run.Result(ctx)
		must(t, err)
		c.Expect(t, run.Name, "1")
	}
	stop()

	restored := clustertest.New(t, 1)
	if printed := restored.Restore(t, backup); !strings.Contains(printed, "resolve or cancel them: 20") {
		t.Errorf("the restore prints %s", printed)
	}
	serve(t, restored.Client, workflow.Worker{}, order)
	await(t, restored, "order-1", in(api.SagaStuck))
	run := order.Find(restored.Client, "order-1")
	must(t, run.Signal(ctx, "approved", "again"))
	if shown, err := run.Show(ctx); err != nil || shown.GetState() != api.SagaStuck {
		t.Errorf("after a signal it is %v, %v", shown, err)
	}
	_, err := restored.Client.SteerWorkflow(ctx, &api.SteerWorkflowRequest{Name: "order-1", Action: api.SteerWorkflowRequest_retry})
	must(t, err)
	if got, err := run.Result(ctx); got != "again" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	restored.Expect(t, "order-1", "1")
}

func TestAnEndedRunIsForgottenAfterTheRetention(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--name-retention", service.MinNameRetention.String())
	serve(t, c.Client, workflow.Worker{}, order)
	_, err := order.Start(t.Context(), c.Client, "waits", 1)
	must(t, err)
	if _, err := order.Run(clustertest.Context(t), c.Client, "ends", -1); !errors.Is(err, client.ErrAborted) {
		t.Fatal(err)
	}
	clustertest.Eventually(t, func() error {
		if run, err := c.Client.GetWorkflow(t.Context(), "ends"); !errors.Is(err, client.ErrNotFound) {
			return errors.Join(err, fmt.Errorf("it is %v", run))
		}
		return nil
	})
	await(t, c, "waits", asleep)
}
