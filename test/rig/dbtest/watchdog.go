package dbtest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/test/rig/clustertest"
)

// Watchdog cancels every statement that waits for the standby, as a tool against slow statements does.
// On PostgreSQL and MariaDB each of them then reports success. It runs until stop, or the end of the test.
func (p Pair) Watchdog(t *testing.T, database string) (stop func()) {
	t.Helper()
	admin, err := dburl.Open(p.Primary().URL(database))
	clustertest.Must(t, err)
	find := "SELECT 'SELECT pg_cancel_backend(' || pid || ')' FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
	if p.Kind == api.Database_mysql {
		find = "SELECT CONCAT('KILL QUERY ', id) FROM information_schema.processlist WHERE state LIKE 'Waiting for semi-sync ACK%'"
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
			var statement string
			if admin.QueryRow(find+" LIMIT 1").Scan(&statement) == nil {
				_, _ = admin.Exec(statement) // the session may have ended
			}
		}
	})
	stop = sync.OnceFunc(func() {
		cancel()
		watching.Wait()
		clustertest.Must(t, admin.Close())
	})
	t.Cleanup(stop)
	return stop
}
