// Package decreetest gives a test a Decree cluster of its own.
//
//	c := decreetest.Start(t, "orders="+postgresURL)
//	err := placeOrder(tb.Context(), c.Client)
//
// It is one real node, in the test's process, on loopback and a temporary directory. Nothing has to be installed.
package decreetest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node"
	"github.com/decree/decree/internal/transport/server"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/txnmgr"
)

const startTimeout = time.Minute

// Cluster lasts as long as its test. It may call services on loopback.
type Cluster struct {
	Client *client.Client
	// Endpoint and HTTP are HOST:PORT, for other clients.
	Endpoint, HTTP string
}

// Start returns once the cluster serves, and reaches its SQL databases, which are NAME=URL. The node's warnings go to the test's log.
func Start(tb testing.TB, resources ...string) Cluster {
	tb.Helper()
	must := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatal("starting a Decree cluster:", err)
		}
	}
	config := node.Config{ID: "n1", Data: tb.TempDir(), Resources: resources, FailoverWindow: txnmgr.DefaultFailoverWindow,
		Services: callout.Config{Calls: callout.DefaultCalls}, ElectionTimeout: node.DefaultElectionTimeout, SnapshotEntries: node.DefaultSnapshotEntries,
		ScrubInterval: node.DefaultScrubInterval, Connections: server.DefaultConnections, SlowClient: server.DefaultSlowClient}
	var ports localcluster.Ports
	tb.Cleanup(func() { must(ports.Close()) })
	for _, address := range []*string{&config.Listen, &config.HTTP, &config.PeerListen} {
		var err error
		*address, err = ports.FreeAddress()
		must(err)
	}
	// It outlives the test's context, for the clean-ups that still use it.
	life, stop := context.WithCancel(context.Background())
	starting, fail := context.WithCancelCause(tb.Context())
	stopped := make(chan error, 1)
	go func() {
		err := node.Run(life, config, slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
		fail(err)
		stopped <- err
	}()
	tb.Cleanup(func() {
		stop()
		if err := <-stopped; err != nil {
			tb.Error("the Decree node has failed:", err)
		}
	})
	c, err := client.New(client.Config{Endpoints: []string{config.Listen}})
	must(err)
	tb.Cleanup(func() { must(c.Close()) })
	ctx, cancel := context.WithTimeout(starting, startTimeout)
	defer cancel()
	must(localcluster.Until(ctx, func() error { return ready(ctx, c) }))
	return Cluster{c, config.Listen, config.HTTP}
}

// ready takes a database that fails a check for good, since waiting would not mend it.
func ready(ctx context.Context, c *client.Client) error {
	status, err := c.Status(ctx)
	if err := cmp.Or(err, localcluster.Whole(status)); err != nil {
		return err
	}
	diagnosis, err := c.Diagnose(ctx)
	for _, finding := range diagnosis.GetFindings() {
		if !finding.GetOk() {
			return localcluster.Permanent{Err: fmt.Errorf("%s: %s: %s; %s", finding.GetResource(), finding.GetCheck(), finding.GetDetail(), finding.GetMend())}
		}
	}
	return err
}
