package conformance

import (
	"os"
	"sync"
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

// suite is the cases of one form. Each form has its own cluster, since any worker there may take a run.
type suite struct {
	*shop
	form form
	// other is a second cluster, which knows no resource and keeps snapshots briefly.
	other clustertest.Cluster
}

type step struct {
	name string
	run  func(*testing.T, *driver)
}

// inTurn runs cases on one driver, since starting one takes longer than most cases. It returns that, or its replacement.
func (s suite) inTurn(t *testing.T, d *driver, steps ...step) *driver {
	t.Helper()
	for _, each := range steps {
		if !t.Run(each.name, func(t *testing.T) { each.run(t, d) }) {
			d.kill() // it may still owe a reply
			d = s.launch(t, s.form)
		}
	}
	return d
}

func TestConformance(t *testing.T) {
	clustertest.Parallel(t)
	other := clustertest.Start(t, 1)
	_, err := other.Client.SetConfig(t.Context(), "snapshot-retention", "1s")
	must(t, err)
	for _, f := range forms {
		t.Run(f.name, func(t *testing.T) {
			f.require(t)
			clustertest.Parallel(t)
			s := suite{newShop(t, 1), f, other}
			// These need the databases to themselves: they sum all accounts, or count all branches.
			d := s.inTurn(t, s.launch(t, f), step{"values", s.values}, step{"numbers", s.numbers}, step{"names", s.names}, step{"refusals", s.refusals},
				step{"scans", s.scans}, step{"transact", s.transact}, step{"contention", s.contention}, step{"sums", s.sums},
				step{"transfers", s.transfers}, step{"spans", s.spans}, step{"sagas", s.sagas}, step{"barrier", s.barrier},
				step{"signatures", s.signatures}, step{"outbox", s.outbox}, step{"inbox", s.inbox})
			t.Run("killed-after-prepare", s.killedAfterPrepare)
			// These mostly wait, and t.Parallel would run only one for each processor.
			var waiting sync.WaitGroup
			for name, run := range map[string]func(*testing.T){"lost-replies": s.lostReplies, "other-cluster": s.otherCluster, "owners": s.owners, "workflows": s.workflows} {
				waiting.Go(func() { t.Run(name, run) })
			}
			defer waiting.Wait() // also if a launch fails
			s.inTurn(t, d, step{"conflicts", s.conflicts}, step{"slow-prepare", s.slowPrepare},
				step{"killed-after-commit", s.killedAfterCommit}, step{"killed-before-prepare", s.killedBeforePrepare})
			waiting.Wait()
			s.awaitPrepared(t, 0)
			s.Settle(t)
		})
	}
}
