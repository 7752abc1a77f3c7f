package localdb_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestAPairKeepsAPreparedBranchAndLosesWhatASilentLinkHeld(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		prepare, commit := []string{"BEGIN", "INSERT INTO t VALUES (1)", "PREPARE TRANSACTION 'x'"}, "COMMIT PREPARED 'x'"
		if kind == api.Database_mysql {
			prepare, commit = []string{"XA START 'x'", "INSERT INTO t VALUES (1)", "XA END 'x'", "XA PREPARE 'x'"}, "XA COMMIT 'x'"
		}
		pair := dbtest.OwnPair(t, kind, localdb.Synchronous)
		db := pair.Database(t, "CREATE TABLE t (n INT PRIMARY KEY)")
		conn, err := db.Conn(t.Context())
		clustertest.Must(t, err)
		for _, statement := range prepare {
			_, err := conn.ExecContext(t.Context(), statement)
			clustertest.Must(t, err)
		}

		pair.SwitchOver(t)
		if _, err := conn.ExecContext(clustertest.Context(t), commit); err == nil {
			t.Error("an old connection commits on the demoted server")
		}
		_ = conn.Close() // PostgreSQL has ended it
		db.Run(t, "INSERT INTO t VALUES (2)")
		pair.Do(t, pair.Rejoin)

		pair.Silence()
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		if _, err := db.ExecContext(ctx, commit); ctx.Err() == nil {
			t.Errorf("a commit does not wait for the standby: %v", err)
		}
		pair.FailOver(t)
		pair.Do(t, pair.Rejoin)
		clustertest.Must(t, pair.Kill())
		pair.Do(t, pair.Restart)

		if ids, err := db.Prepared(t.Context()); !slices.Equal(ids, []string{"x"}) {
			t.Fatalf("prepared after two fail-overs and a restart: %q, %v", ids, err)
		}
		db.Run(t, commit)
		pair.FailOver(t)
		if got := db.Value(t, "SELECT SUM(n) FROM t"); got != "3" {
			t.Errorf("the rows add up to %s, want 3", got)
		}
		if kind == api.Database_postgres && db.Value(t, "SHOW fsync") != "on" {
			t.Error("a promoted standby does not sync")
		}
	})
}

func TestAnAsynchronousPairLosesCommits(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		pair := dbtest.OwnPair(t, kind, localdb.Asynchronous)
		db := pair.Database(t, "CREATE TABLE t (n INT PRIMARY KEY)")
		pair.Silence()
		db.Run(t, "INSERT INTO t VALUES (1)")
		pair.Heal()
		pair.Do(t, pair.CatchUp)
		pair.Silence(localdb.Changes)
		db.Run(t, "INSERT INTO t VALUES (2)")
		pair.FailOver(t)
		if got := db.Value(t, "SELECT SUM(n) FROM t"); got != "1" {
			t.Errorf("the rows add up to %s, want 1", got)
		}
	})
}
