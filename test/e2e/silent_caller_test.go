package e2e

import (
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestASilentConnectionDoesNotHoldUpTheDrain(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1)
	node := c.Nodes[0]
	c.Do(t, client.Put("alice", "1"))
	silent, err := new(net.Dialer).DialContext(t.Context(), "tcp", node.Listen)
	must(t, err)
	defer silent.Close()
	time.Sleep(100 * time.Millisecond)
	start := time.Now()
	node.Signal(syscall.SIGTERM)
	time.Sleep(2 * time.Second)
	if node.Running() {
		if _, err := c.Client.Do(t.Context(), client.Put("alice", "2")); err == nil {
			t.Error("the node took a new call two seconds into its drain")
		}
	}
	await(t, "the node to stop", node.Exited())
	if took := time.Since(start); took > 7*time.Second {
		t.Errorf("the node took %v to stop", took)
	}
}
