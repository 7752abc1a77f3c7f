package failover

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// lazyPostgres leaves commits in memory for as long as it can.
func lazyPostgres(t *testing.T) dbtest.Database {
	t.Helper()
	server := dbtest.Own(t, api.Database_postgres, "synchronous_commit=off", "wal_writer_delay=10s", "wal_writer_flush_after=1GB", "autovacuum=off")
	db := dbtest.Create(t, server, schema...)
	db.SetMaxIdleConns(0)
	db.Run(t, "CHECKPOINT")
	return db
}

func crash(t *testing.T, server *localdb.Server) {
	t.Helper()
	must(t, errors.Join(server.Kill(), server.Restart(clustertest.Context(t))))
}

func TestACrashTakesNoDeliveredEventBack(t *testing.T) {
	t.Parallel()
	db := lazyPostgres(t)
	b, killed := start(t, db, db.URL), make(chan error, 1)
	var first sync.Once
	b.relay(t, func() { first.Do(func() { killed <- db.Server.Kill() }) })
	db.Run(t, "CHECKPOINT")
	_, _ = db.ExecContext(t.Context(), "INSERT INTO debits VALUES ('order-1'); "+emit("1")) // the server may be killed before it answers
	must(t, errors.Join(<-killed, db.Server.Restart(clustertest.Context(t))))
	if !b.debited(t, "order-1") {
		t.Error("the event was delivered, and its transaction is gone")
	}
}

func TestACrashTakesNoAcknowledgedCommitBack(t *testing.T) {
	t.Parallel()
	db := lazyPostgres(t)
	b := start(t, db, db.URL)
	must(t, b.Client.Atomic(clustertest.Context(t), func(ctx context.Context, unit *client.Unit) error {
		tx, err := sqlbranch.Begin(unit, "orders", db.DB)
		if err != nil {
			return err
		}
		return tx.ExecRows(ctx, 1, "INSERT INTO debits VALUES ('one-phase')")
	}))
	if crash(t, db.Server); !b.debited(t, "one-phase") {
		t.Error("a commit in one phase is gone")
	}

	guard := barrier.Postgres(db.DB)
	must(t, guard.CreateTable(t.Context()))
	_, err := guard.Do(t.Context(), barrier.Call{GID: "saga", Branch: "01", Op: api.OpAction}, func(ctx context.Context, tx *sql.Tx, _ barrier.Call) ([]byte, error) {
		_, err := tx.ExecContext(ctx, "INSERT INTO debits VALUES ('step')")
		return nil, err
	})
	must(t, err)
	if crash(t, db.Server); !b.debited(t, "step") {
		t.Error("a saga's step is gone")
	}
}

func TestASettingThatLosesWritesIsRefused(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		db := dbtest.Create(t, dbtest.Own(t, kind), schema...)
		b := start(t, db, db.URL)
		commit := b.vote(t, db, "before")
		if kind == api.Database_postgres {
			db.Run(t, "ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
		} else {
			db.Run(t, "SET GLOBAL innodb_flush_log_at_trx_commit = 0")
		}
		b.finding(t, "durability", false)
		err := b.Client.Atomic(clustertest.Context(t), debit(db, "order-1"))
		_, advice, found := strings.Cut(fmt.Sprint(err), "run: ")
		if !errors.Is(err, client.ErrAborted) || !found {
			t.Fatalf("with the setting: %v", err)
		}
		if _, err := b.enlist(t.Context(), db, "order-2"); !strings.Contains(fmt.Sprint(err), advice) {
			t.Errorf("over HTTP: %v", err)
		}
		// What is prepared is finished all the same.
		expectOutcome(t, commit(), api.Outcome_committed)
		clustertest.Eventually(t, func() error { return expect(b.debited(t, "before"), "it is still prepared") })

		db.Run(t, statements(advice)...)
		b.commit(t, db, "order-1")
	})
}

func statements(advice string) []string { return strings.Split(strings.TrimSuffix(advice, ";"), ";") }

func TestMembershipInARoleIsEnough(t *testing.T) {
	t.Parallel()
	db := dbtest.Create(t, dbtest.Own(t, api.Database_postgres), schema...)
	for _, role := range []string{"nodes NOINHERIT", `"Shop's"`, "billing"} {
		db.Run(t, fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", role, db.Server.Password))
	}
	db.Run(t, `GRANT ALL ON debits TO "Shop's", billing`, `GRANT "Shop's" TO nodes`)
	b := start(t, db, db.Server.URLAs("nodes", db.Name))
	shop, billing := open(t, db.Server.URLAs("Shop's", db.Name)), open(t, db.Server.URLAs("billing", db.Name))
	expectOutcome(t, b.vote(t, shop, "order-1")(), api.Outcome_committed) // which only the node finishes

	err := b.Client.Atomic(clustertest.Context(t), debit(billing, "order-2"))
	_, advice, _ := strings.Cut(fmt.Sprint(err), "run: ")
	if !errors.Is(err, client.ErrWrongResource) {
		t.Fatalf("a role that the nodes are no member of: %v", err)
	}
	db.Run(t, advice)
	open, err := b.Client.Begin(t.Context(), client.BeginOptions{})
	must(t, err)
	_, err = open.Join(t.Context(), debit(billing, "order-2"))
	must(t, errors.Join(err, open.Abort(t.Context())))
	expectOutcome(t, b.vote(t, billing, "order-3")(), api.Outcome_committed)
	b.expectWhole(t, "order-1", "order-3")
	if finding := b.finding(t, "privileges", true); !strings.HasPrefix(finding.GetDetail(), `"nodes" can finish`) {
		t.Errorf("the node has kept a role: %v", finding)
	}

	db.Run(t, "REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC", "GRANT EXECUTE ON FUNCTION pg_control_system() TO nodes")
	db.Run(t, b.finding(t, "identity query", false).GetMend())
	b.finding(t, "identity query", true)
	must(t, b.transfer(t.Context(), shop, "order-4"))
}

func TestDoctorSaysWhatAMySQLAccountLacks(t *testing.T) {
	t.Parallel()
	pair := dbtest.OwnPair(t, api.Database_mysql, localdb.Synchronous)
	db := pair.Database(t, "CREATE TABLE decree_identity (one INT PRIMARY KEY, identity VARCHAR(64))", "INSERT INTO decree_identity VALUES (1, 'x')")
	admin := open(t, pair.Primary().URL(db.Name))
	admin.SetMaxOpenConns(1)
	admin.Run(t, fmt.Sprintf("CREATE USER nodes IDENTIFIED BY '%s'", db.Server.Password), "GRANT SELECT ON decree_identity TO nodes")
	b := start(t, db, pair.URLAs("nodes", db.Name))
	admin.Run(t, statements(b.finding(t, "heartbeat", false).GetMend())...)
	b.finding(t, "heartbeat", true)
	if finding := b.finding(t, "replication", true); !strings.Contains(finding.GetDetail(), "semi-synchronous (AFTER_SYNC) with 1 connected") {
		t.Error(finding)
	}
	pair.SwitchOver(t)
	if finding := b.finding(t, "replication", true); finding.GetMend() == "" {
		t.Errorf("a primary with no replica: %v", finding)
	}
}
