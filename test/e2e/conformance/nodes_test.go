package conformance

import (
	"syscall"
	"testing"

	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
)

// TestFailingNodes has the forms take turns on one cluster.
func TestFailingNodes(t *testing.T) {
	clustertest.Parallel(t)
	s := newShop(t, 3)
	// Each driver begins at the node that is to fail.
	launch := func(t *testing.T, f form, first *localcluster.Node) *driver {
		t.Helper()
		d := s.launch(t, f, f.endpoints(append([]*localcluster.Node{first}, s.Others(first)...)...)...)
		d.awaitCluster(t)
		return d
	}
	for _, f := range forms {
		t.Run(f.name, func(t *testing.T) {
			f.require(t)
			t.Run("dead", func(t *testing.T) {
				defer s.Revive(t)
				leader, id := s.LeaderOf(t, route.Coordinator), s.account(t, 100)
				d := launch(t, f, leader)
				_, err := leader.CrashAt(t.Context(), faults.Decided)
				must(t, err)
				d.do(t, "transfer", d.transfer(t, "", id, f.name+"/dead")).commits(t)
				await(t, leader.Exited())
				s.expectBalances(t, id, 70, 130)
				s.Expect(t, f.name+"/dead", "1")
			})
			t.Run("hung", func(t *testing.T) {
				node := s.Others(s.LeaderOf(t, route.Coordinator))[0]
				d := launch(t, f, node)
				node.Signal(syscall.SIGSTOP)
				defer node.Signal(syscall.SIGCONT)
				d.execute(t, "", add(f.name+"/hung", 1)).commits(t)
				// The node now finds the first send in its socket.
				node.Signal(syscall.SIGCONT)
				s.Revive(t)
				s.Settle(t)
				s.Expect(t, f.name+"/hung", "1")
			})
		})
	}
	s.awaitPrepared(t, 0)
}
