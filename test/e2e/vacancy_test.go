package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestADeadLeaderIsReplacedWithoutATimeOut(t *testing.T) {
	for _, nodes := range []int{3, 5} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			clustertest.Parallel(t)
			c := clustertest.Start(t, nodes, "--shards", "2")
			load := startPairLoad(t, c.Client, "load")
			// With this time-out, only closed connections replace a leader before the test gives up.
			for _, node := range c.Nodes {
				node.Args = append(node.Args, "--election-timeout", "5m")
				node.Signal(syscall.SIGTERM)
				await(t, node.Name+" to stop", node.Exited())
				c.Revive(t)
			}
			load.awaitMore(t, 100)
			localcluster.Kill(c.LeaderOf(t, route.Coordinator))
			load.awaitMore(t, 100)
			c.Revive(t)
			load.end()
			load.verify(t, c)
		})
	}
}
