package localdb_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestAServerPausesAndKeepsItsDataThroughAKill(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		server := dbtest.Own(t, kind)
		db := dbtest.Create(t, server, "CREATE TABLE t (n INT)", "INSERT INTO t VALUES (7)")

		clustertest.Must(t, server.Signal(syscall.SIGSTOP))
		clustertest.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			if _, _ = db.ExecContext(ctx, "SELECT 1"); ctx.Err() == nil {
				return syscall.EAGAIN
			}
			return nil
		})
		clustertest.Must(t, server.Signal(syscall.SIGCONT))

		clustertest.Must(t, server.Kill())
		clustertest.Must(t, server.Restart(clustertest.Context(t)))
		if got := db.Value(t, "SELECT n FROM t"); got != "7" {
			t.Errorf("the row is %s after a restart, want 7", got)
		}
	})
}
