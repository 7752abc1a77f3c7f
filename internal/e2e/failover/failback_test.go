package failover

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/localcluster"
	"github.com/decree/decree/internal/localcluster/clustertest"
	"github.com/decree/decree/internal/localdb"
	"github.com/decree/decree/internal/localdb/dbtest"
)

// The first primary has never heard of its successor's timeline, takes the same number, and has the longer log.
func TestPostgresPromotedToItsSuccessorsTimeline(t *testing.T) {
	t.Parallel()
	pair := dbtest.OwnPair(t, api.Database_postgres, localdb.Asynchronous)
	db := pair.Database(t, schema...)
	b := start(t, db, pair.URLAs(localdb.Admin, db.Name), "--failover-window", "1h")
	b.pair = pair
	first := pair.Primary()
	data, err := first.Value(t.Context(), "SHOW data_directory")
	must(t, err)
	b.cutOff(t)
	db.Run(t, "CREATE TABLE filler AS SELECT generate_series(1, 50000)")
	pair.FailOver(t)
	b.commit(t, db, "lost")
	must(t, os.WriteFile(filepath.Join(data, "standby.signal"), nil, 0o644))
	pair.Do(t, first.Restart)
	pair.FailOver(t)
	b.awaitLoss(t, "lost")
}

// A snapshot of the disk starts on the same timeline. By the time that the node looks, its log is the longer one.
func TestPostgresStartedFromAnOlderCopyOfItsFiles(t *testing.T) {
	t.Parallel()
	b := newBank(t, api.Database_postgres, localdb.Asynchronous, "--failover-window", "1h")
	older := b.pair.Standby()
	data, err := older.Value(t.Context(), "SHOW data_directory")
	must(t, err)
	b.cutOff(t)
	must(t, older.Kill())
	b.commit(t, b.db, "lost")
	time.Sleep(2 * time.Second) // for the heartbeat behind it
	localcluster.Kill(b.Nodes[0])
	must(t, b.pair.Kill())
	must(t, os.Remove(filepath.Join(data, "standby.signal")))
	b.pair.Do(t, older.Restart)
	url := older.URLAs(localdb.App, b.db.Name)
	open(t, url).Run(t, "CREATE TABLE filler AS SELECT generate_series(1, 50000)")
	b.repoint(t, url)
	b.awaitLoss(t, "lost")
}

func (b bank) awaitLoss(t *testing.T, name string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		got := b.heuristics(t)
		return expect(slices.Equal(got, []string{name + ":lost"}) || slices.Equal(got, []string{name + ":maybe_lost"}), "the heuristic outcomes are %v", got)
	})
}
