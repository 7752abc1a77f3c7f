package compat

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/test/rig/clustertest"
)

// What format 1 cannot hold: settings, old versions, workflows, a schedule, two deciding groups and a resize under way.

const (
	storedShards = 6
	century      = 100 * 365 * 24 * time.Hour
)

// shipment waits for a signal between two atomic steps. Its timer is calendar time, so it has to outlast the stored data.
var shipment = workflow.Define("shipment", func(w *workflow.Context, item string) (string, error) {
	count := func(step string) error {
		_, err := workflow.Atomic(w, step, func(_ context.Context, unit *client.Unit) (bool, error) {
			unit.Apply(client.Add(step, 1))
			return true, nil
		})
		return err
	}
	if err := count("packed"); err != nil {
		return "", err
	}
	carrier, err := workflow.Await[string](w, "collected", century)
	if err != nil {
		return "", err
	}
	return item + " by " + carrier, count("shipped")
})

func serveShipments(t *testing.T, c clustertest.Cluster) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- workflow.Serve(ctx, c.Client, shipment) }()
	return func() {
		cancel()
		must(t, <-served)
	}
}

// writeLevel2 returns a snapshot's timestamp.
func writeLevel2(t *testing.T, c clustertest.Cluster) string {
	t.Helper()
	ctx := clustertest.Context(t)
	for key, value := range map[string]string{"snapshot-retention": "366d", "deciding-groups": "2"} {
		_, err := c.Client.SetConfig(ctx, key, value)
		must(t, err)
	}
	_, err := c.Client.AllowService(ctx, serviceAddress)
	must(t, err)
	c.Do(t, client.Put("price", "old"))
	at, err := c.Client.TakeSnapshot(ctx)
	must(t, err)
	c.Do(t, client.Put("price", "new"))
	awaitShards(t, c, func(shards *api.Shards) bool { return len(shards.GetDeciders()) == 2 && shards.GetMoving() == "" })

	defer serveShipments(t, c)()
	// No worker has its type, so the runs that fall due while the data lies here change nothing.
	_, err = c.Client.SetSchedule(ctx, &api.Schedule{Name: "closing", Cron: "@yearly", TimeZone: "Europe/Berlin", Type: "closing"})
	must(t, err)
	sent, err := shipment.Start(ctx, c.Client, "sent", "book", workflow.Label("customer", "17"))
	must(t, err)
	must(t, sent.Signal(ctx, "collected", "post"))
	_, err = sent.Result(ctx)
	must(t, err)
	_, err = shipment.Start(ctx, c.Client, "waiting", "lamp")
	must(t, err)
	clustertest.Eventually(t, func() error {
		if packed, err := c.Client.Get(ctx, "packed"); err != nil || packed.Value != "2" {
			return fmt.Errorf("packed: %+v, %w", packed, err)
		}
		return nil
	})
	return at
}

// beginResize leaves a move waiting for an open transaction's locks, and returns that one's receipt for them.
func beginResize(t *testing.T, c clustertest.Cluster, transaction string) string {
	t.Helper()
	var seats []client.Op
	for i := range 64 {
		seats = append(seats, client.Put(fmt.Sprint("seat/", i), "taken"))
	}
	prepared, err := c.Client.Prepare(t.Context(), transaction, seats...)
	must(t, err)
	_, err = c.Client.Resize(t.Context(), storedShards)
	must(t, err)
	awaitShards(t, c, func(shards *api.Shards) bool { return shards.GetMoving() != "" })
	return string(prepared.Receipt)
}

func awaitShards(t *testing.T, c clustertest.Cluster, ready func(*api.Shards) bool) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if shards, err := c.Client.Shards(t.Context()); err != nil || shards.GetStale() || !ready(shards) {
			return fmt.Errorf("the shards: %v, %w", shards, err)
		}
		return nil
	})
}

func finishLevel2(t *testing.T, c clustertest.Cluster, at string, restored bool) {
	t.Helper()
	ctx := clustertest.Context(t)
	awaitShards(t, c, func(shards *api.Shards) bool {
		return len(shards.GetShards()) == storedShards && len(shards.GetDeciders()) == 2 && shards.GetMoving() == ""
	})
	// A restored cluster is another one, and refuses the timestamp.
	if past, err := c.Client.DoAt(ctx, at, client.Get("price")); restored != (err != nil) || err == nil && past.Reads[0].Value != "old" {
		t.Errorf("the snapshot: %+v, %v", past, err)
	}
	if services, err := c.Client.Services(ctx); err != nil || !slices.ContainsFunc(services.GetServices(), func(s *api.ServiceEntry) bool { return s.GetHost() == serviceAddress }) {
		t.Errorf("the services: %v, %v", services, err)
	}
	if schedules, err := c.Client.Schedules(ctx); err != nil || len(schedules) != 1 || schedules[0].GetTimeZone() != "Europe/Berlin" {
		t.Errorf("the schedules: %v, %v", schedules, err)
	}
	var labelled []string
	for run, err := range c.Client.Workflows(ctx, &api.ListWorkflowsRequest{Label: []string{"customer=17"}}) {
		must(t, err)
		labelled = append(labelled, run.GetName())
	}
	if !slices.Equal(labelled, []string{"sent"}) {
		t.Errorf("the runs with the label: %q", labelled)
	}

	defer serveShipments(t, c)()
	if restored {
		_, err := c.Client.SteerWorkflow(ctx, &api.SteerWorkflowRequest{Name: "waiting", Action: api.SteerWorkflowRequest_retry})
		must(t, err)
	}
	must(t, shipment.Find(c.Client, "waiting").Signal(ctx, "collected", "van"))
	for name, want := range map[string]string{"sent": "book by post", "waiting": "lamp by van"} {
		if got, err := shipment.Find(c.Client, name).Result(ctx); err != nil || got != want {
			t.Errorf("the run %s: %q, %v", name, got, err)
		}
	}
	c.Expect(t, "price", "new", "packed", "2", "shipped", "2")
}
