package workflows

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

type none = struct{}

// serve runs a worker until the test ends, or stop is called.
func serve(t *testing.T, c *client.Client, worker workflow.Worker, workflows ...workflow.Definition) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	worker.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := worker.Serve(ctx, c, workflows...); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	return stop
}

func await(t *testing.T, c clustertest.Cluster, name string, holds func(*api.Workflow) bool) (run *api.Workflow) {
	t.Helper()
	clustertest.Eventually(t, func() (err error) {
		if run, err = c.Client.GetWorkflow(t.Context(), name); err == nil && !holds(run) {
			err = fmt.Errorf("the run is %v", run)
		}
		return err
	})
	return run
}

func in(state string) func(*api.Workflow) bool {
	return func(run *api.Workflow) bool { return run.GetState() == state }
}

func asleep(run *api.Workflow) bool {
	return run.GetStep() != "" && run.GetWorker() == "" && !run.GetQueued()
}

// add is an atomic step on the shards, with its undo.
func add(w *workflow.Context, key string, by int64) error {
	_, err := workflow.Atomic(w, "add "+key, func(_ context.Context, unit *client.Unit) (none, error) {
		unit.Apply(client.Add(key, by, client.Min(0)))
		return none{}, nil
	}, workflow.Undo(func(_ context.Context, unit *client.Unit) error {
		unit.Apply(client.Add(key, -by))
		return nil
	}))
	return err
}

// order counts itself, and returns the approval that it waits for.
var order = workflow.Define("order", func(w *workflow.Context, amount int64) (string, error) {
	if err := add(w, w.Name(), amount); err != nil {
		return "", err
	}
	w.SetStatus("counted")
	return workflow.Await[string](w, "approved", 0)
})
