package monitoring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/trace"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/test/rig/clustertest"
)

var (
	pack = workflow.Define("pack", func(w *workflow.Context, item string) (string, error) {
		return workflow.Atomic(w, "count", func(_ context.Context, unit *client.Unit) (string, error) {
			unit.Apply(client.Add("parcels", 1))
			return "packed " + item, nil
		})
	})
	// shipment gets stuck at the undo of its first step, if it is not approved.
	shipment = workflow.Define("shipment", func(w *workflow.Context, item string) (string, error) {
		_, err := workflow.Step(w, "reserve", func(ctx context.Context) (int64, error) {
			if workflow.Attempt(ctx) == 1 {
				return 0, errors.New("the <b>warehouse</b> is busy")
			}
			return 1<<53 + 1, nil
		}, workflow.Undo(func(context.Context) error { return workflow.Refuse(errors.New("it has left the shelf")) }))
		if err == nil {
			_, err = workflow.Await[string](w, "approved", 0)
		}
		if err != nil {
			return "", err
		}
		return workflow.Child(w, "parcel", pack, item)
	})
)

// serve runs a worker until stop is called.
func serve(t *testing.T, c clustertest.Cluster, worker workflow.Worker) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	worker.Name, worker.Build, worker.Logger = "shop-1", "v7", slog.New(slog.NewTextHandler(t.Output(), nil))
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := worker.Serve(ctx, c.Client, shipment, pack); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); serving.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestDashboardAndMetricsShowRunsAndSteerThem(t *testing.T) {
	t.Parallel()
	b, c := startBrowser(t), clustertest.Start(t, 1)
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#verdict", "^All is well")
	b.expect("#workflows, #runs", "^$")
	for _, customer := range []string{"ann", "bob"} {
		_, err := shipment.Start(t.Context(), c.Client, "for-"+customer, "<i>book</i>", workflow.Label("customer", customer))
		must(t, err)
	}
	b.expect("#workflows", "shipment 2 0 2 .* 0 No worker is live")
	expectMetrics(t, c.Nodes[0], samples{`decree_workflow_queued_runs{type="shipment"}`: 2, `decree_workflow_workers{type="shipment"}`: 0})
	clustertest.Eventually(t, func() error {
		if all := scrape(t, c.Nodes[0]); all[`decree_workflow_stalled_seconds{type="shipment"}`] == 0 || all[`decree_workflow_oldest_seconds{type="shipment"}`] == 0 {
			return fmt.Errorf("the runs have no age in %v", all)
		}
		return nil
	})
	serve(t, c, workflow.Worker{})
	b.expect("#workflows", "shipment 2 0 0 .* 1 Worker .* shop-1 v7 pack, shipment")

	b.submit("#run-label", "customer=ann")
	b.expect("#run-list tbody", "^for-ann shipment running awaits the signal approved [^f]*$")
	b.click("#run-list tbody a")
	b.expect("#lookup", `^Run for-ann running shipment customer=ann .*Input "<i>book</i>" .* step reserve done .* 2 tries 9007199254740993 earlier: the <b>warehouse</b> is busy await approved running`)
	b.press("#lookup", "signal-run", "Send the signal “approved” to “for-ann”?")
	b.submit("#confirm-value", `"yes"`)
	b.expect("#lookup", `^Run for-ann completed .* Result "packed <i>book</i>" .* await approved done .* "yes" child parcel done`)

	b.choose("for-bob", "^Run for-bob running .* It awaits the signal approved")
	b.press("#lookup", "cancel-run", "Cancel the run “for-bob”?")
	b.click("#confirm-yes")
	b.expect("#lookup", "^Run for-bob stuck .* undo reserve running .* it has left the shelf")
	b.expect("#verdict", "1 run is stuck or diverged")
	expectMetrics(t, c.Nodes[0], samples{`decree_workflow_runs{state="stuck",type="shipment"}`: 1, `decree_workflow_stalled_seconds{type="shipment"}`: 0})
	b.submit("#run-label", " ")
	b.click(`#run-list [data-state="stuck"]`)
	b.expect("#run-list tbody", "^for-bob shipment stuck reserve")
	b.photograph("runs")
	b.press("#lookup", "resolve-run", "Resolve “reserve” in “for-bob” as done?")
	b.click("#confirm-yes")
	b.expect("#lookup", "^Run for-bob compensated")
	expectMetrics(t, c.Nodes[0], samples{`decree_workflow_runs_ended_total{state="compensated",type="shipment"}`: 1,
		`decree_workflow_runs_ended_total{state="completed",type="shipment"}`: 1, `decree_workflow_oldest_seconds{type="shipment"}`: 0})

	b.submit("#run-older", "a while")
	b.expect("#run-list", `the age "a while" is not the like of`)
}

func TestOneTraceSpansARunAndItsChild(t *testing.T) {
	t.Parallel()
	traces := startCollector(t)
	c := clustertest.Start(t, 1, "--trace-endpoint", traces.URL)
	traces.inSpan(t, "checkout", func(ctx context.Context) error {
		defer serve(t, c, workflow.Worker{TracerProvider: trace.SpanFromContext(ctx).TracerProvider()})()
		run, err := shipment.Start(ctx, c.Client, "traced", "secret")
		must(t, err)
		must(t, run.Signal(t.Context(), "approved", "secret"))
		_, err = run.Result(t.Context())
		return err
	})
	const lease = "checkout > StartWorkflow > StartWorkflow > workflow shipment"
	traces.expect(t, lease, "decree.run=traced", "decree.worker=shop-1")
	traces.expect(t, lease+" > step reserve", "the try has failed")
	traces.expect(t, lease+" > Execute > Execute > workflow pack > step count > decree.Atomic > Execute > Execute", "decree.outcome=committed")
}
