package failover

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// The first primary has the longer log, and none of its successor's. If it never reaches that one, it also takes the same timeline.
func TestPostgresFailsBackToAPrimaryThatCouldNotFollow(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ account, timeline string }{{localdb.Admin, "00000002"}, {localdb.App, "00000002"}, {localdb.App, "00000003"}} {
		t.Run(c.account+c.timeline, func(t *testing.T) {
			t.Parallel()
			pair := dbtest.OwnPair(t, api.Database_postgres, localdb.Asynchronous)
			db := pair.Database(t, schema...)
			b := start(t, db, pair.URLAs(c.account, db.Name), "--failover-window", "1h")
			b.pair = pair
			first := pair.Primary()
			data, err := first.Value(t.Context(), "SHOW data_directory")
			must(t, err)
			b.cutOff(t)
			db.Run(t, "CREATE TABLE filler AS SELECT generate_series(1, 50000)")
			pair.FailOver(t)
			b.commitConfirmed(t, "lost")
			must(t, os.WriteFile(filepath.Join(data, "standby.signal"), nil, 0o644))
			pair.Do(t, first.Restart)
			if c.timeline == "00000003" {
				host, port, _ := net.SplitHostPort(pair.Primary().Address)
				must(t, first.Exec(t.Context(), fmt.Sprintf("ALTER SYSTEM SET primary_conninfo = 'host=%s port=%s user=%s password=%s'",
					host, port, localdb.Admin, first.Password), "SELECT pg_reload_conf()"))
				clustertest.Eventually(t, func() error {
					_, err := os.Stat(filepath.Join(data, "pg_wal", "00000002.history"))
					return err
				})
			}
			pair.FailOver(t)
			if timeline := db.Value(t, "SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)"); timeline != c.timeline {
				t.Fatalf("it is on timeline %s", timeline)
			}
			b.awaitLoss(t, "lost")
		})
	}
}

// commitConfirmed commits a transfer on PostgreSQL, and waits until the heartbeat behind it is logged.
func (b bank) commitConfirmed(t *testing.T, name string) {
	t.Helper()
	// A sweep logs its heartbeat before the next one writes another, and nothing else here takes an xid.
	for _, name := range []string{name, name + "-2"} {
		b.commit(t, b.db, name)
		clustertest.Eventually(t, func() error {
			later := b.db.Value(t, "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8 > xmin::text::int8 + 1 FROM debits WHERE name = '"+name+"'")
			return expect(later == "true", "no heartbeat has followed %s", name)
		})
	}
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
	b.commitConfirmed(t, "lost")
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
		return expect(len(got) == 2 && (slices.Contains(got, name+":lost") || slices.Contains(got, name+":maybe_lost")), "the heuristic outcomes are %v", got)
	})
}
