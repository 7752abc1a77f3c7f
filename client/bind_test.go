package client_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestAClientStaysWithItsCluster(t *testing.T) {
	own := clustertest.Start(t, 1)
	node := own.Nodes[0]
	// acrossACrash has the node die with the call's outcome logged, and the other cluster is next in line.
	acrossACrash := func(t *testing.T, call func() (client.Result, error)) {
		t.Helper()
		_, err := node.CrashAt(t.Context(), faults.Decided)
		must(t, err)
		done := make(chan error, 1)
		go func() { _, err := call(); done <- err }()
		select {
		case <-node.Exited():
		case <-clustertest.Context(t).Done():
			t.Fatal("the node did not crash")
		}
		own.Revive(t)
		must(t, <-done)
	}
	transfer := func(c *client.Client) func() (client.Result, error) {
		return func() (client.Result, error) {
			return c.Do(t.Context(), client.Add("{alice}stray", 1), client.Add("{bob}stray", 1))
		}
	}

	t.Run("a request is not sent again to another", func(t *testing.T) {
		acrossACrash(t, transfer(clustertest.Connect(t, node, shared.Nodes[0])))
		busy := clustertest.Connect(t, node, shared.Nodes[0])
		settle(t, own, busy)
		acrossACrash(t, transfer(busy))
		own.Expect(t, "{alice}stray", "2", "{bob}stray", "2")
		shared.Expect(t, "{alice}stray", "", "{bob}stray", "")
	})

	t.Run("nor is a commit", func(t *testing.T) {
		transaction, err := clustertest.Connect(t, node, shared.Nodes[0]).Begin(t.Context(), client.BeginOptions{})
		must(t, err)
		_, err = transaction.Prepare(t.Context(), client.Put("open", "1"))
		must(t, err)
		acrossACrash(t, func() (client.Result, error) { return transaction.Commit(t.Context()) })
		own.Expect(t, "open", "1")
	})

	t.Run("nor does a node's health draw it away", func(t *testing.T) {
		c := clustertest.Connect(t, node, shared.Nodes[0])
		_, err := c.Get(t.Context(), "open")
		must(t, err)
		clustertest.Eventually(t, func() error {
			if !c.FindsWell(0) || !shared.Client.FindsWell(0) {
				return errors.New("a node is not well for its own clients")
			}
			return nil
		})
		if c.FindsWell(1) {
			t.Error("a call that waits would be moved to the other cluster")
		}
	})

	t.Run("a read fails and says why", func(t *testing.T) {
		reader := clustertest.Connect(t, node, shared.Nodes[0])
		_, err := reader.Get(t.Context(), "open")
		must(t, err)
		localcluster.Kill(node)
		clustertest.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			_, err := reader.Get(ctx, "open")
			if !errors.Is(err, client.ErrUnavailable) {
				t.Fatalf("with its cluster down, a read gave %v", err)
			}
			if !strings.Contains(err.Error(), "the node is in the cluster") {
				return err
			}
			return nil
		})
	})
}
