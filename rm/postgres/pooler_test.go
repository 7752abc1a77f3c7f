package postgres

import (
	"fmt"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestAReserveDoesANodesWorkAndStaysHeld(t *testing.T) {
	must, ctx, d := clustertest.Must, clustertest.Context(t), Dialect{}
	db := dbtest.Create(t, dbtest.Own(t, api.Database_postgres), "CREATE TABLE t (n INT)")
	pool, err := dburl.Open(dbtest.PgBouncer(t, db.Server, "default_pool_size=1").URL(db.Name))
	must(t, err)
	defer pool.Close()
	reserve, err := pool.Conn(ctx)
	must(t, err)
	defer reserve.Close()
	must(t, d.Pin(ctx, reserve, 1))
	// This takes the one server connection as soon as the pooler has it back.
	rival := make(chan error, 1)
	go func() { _, err := pool.ExecContext(ctx, "INSERT INTO t VALUES (1000)"); rival <- err }()

	const rounds = 20
	for i := range uint64(rounds) {
		id := xa.ID{Cluster: "0123456789abcdef", Resource: "orders", Number: i}
		db.Run(t, "BEGIN; INSERT INTO t VALUES (1); "+id.Prepare(api.Database_postgres))
		if listed, err := d.List(ctx, reserve); err != nil || len(listed) != 1 {
			t.Fatalf("listed %v, %v", listed, err)
		}
		must(t, d.Finish(ctx, reserve, id, true))
		must(t, d.Finish(ctx, reserve, id, true)) // the server's error must not break the chain
		must(t, runAsOwner(ctx, reserve, id, "SELECT 1"))
		heartbeat, err := d.Heartbeat(ctx, reserve)
		must(t, err)
		if db.Value(t, fmt.Sprint("SELECT pg_current_wal_flush_lsn() - '0/0' > ", heartbeat)) != "true" {
			t.Fatal("the heartbeat has not committed")
		}
		must(t, d.Pin(ctx, reserve, 1))
	}
	if sum := db.Value(t, "SELECT sum(n) FROM t"); sum != fmt.Sprint(rounds) {
		t.Errorf("the sum is %s, want %d", sum, rounds)
	}
	if got := db.Value(t, "SELECT concat(state, backend_xmin) FROM pg_stat_activity WHERE application_name LIKE 'decree reserve%'"); got != "idle in transaction" {
		t.Errorf("the reserve's state and snapshot: %s", got)
	}
	_, err = reserve.ExecContext(ctx, "ROLLBACK")
	must(t, err)
	must(t, <-rival)
}
