package database_test

import (
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/mysql"
	"github.com/decree/decree/rm/postgres"
	"github.com/decree/decree/test/rig/dbtest"
)

// tapped returns a connection to a new database, for a dialect to work on.
func tapped(t *testing.T, kind api.Database) (fixture, *dbtest.Tap, *sql.Conn) {
	t.Helper()
	f := newFixture(t, kind)
	tap := f.Tap(t)
	conn, err := tap.Conn(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	return f, tap, conn
}

// replicaStatus has either product answer as a replica that has read its source's log up to log.2:9.
func replicaStatus(mariaDB bool, running, file string, position int) map[string]string {
	status := fmt.Sprintf(`SELECT '%s' AS Slave_SQL_Running, 'log.2' AS Master_Log_File, 9 AS Read_Master_Log_Pos,
		'%s' AS Relay_Master_Log_File, %d AS Exec_Master_Log_Pos`, running, file, position)
	if mariaDB {
		return map[string]string{"Slaves_running": "SELECT '1' AS Value", "SHOW ALL SLAVES STATUS": status}
	}
	return map[string]string{"Slaves_running": "SELECT 1 FROM DUAL WHERE FALSE", "SHOW REPLICA STATUS": strings.NewReplacer("Slave", "Replica", "Master", "Source").Replace(status)}
}

func TestADialectFailsWithAnyOfItsStatements(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, kind api.Database) {
		_, tap, conn := tapped(t, kind)
		ctx := t.Context()
		var d database.Dialect = postgres.Dialect{}
		if kind == api.Database_mysql { // PostgreSQL's dialect does these two on the driver's own connection
			d, tap.Instead = &mysql.Dialect{}, replicaStatus(true, "Yes", "log.2", 9)
			_, gone := newBranch()
			tap.FailEach(t, func() error { return d.Finish(ctx, conn, gone, true) })
			_, err := d.Heartbeat(ctx, conn) // creates its table
			must(t, err)
			tap.FailEach(t, func() error { _, err := d.Heartbeat(ctx, conn); return err })
		}
		tap.FailEach(t, func() error { return d.Enroll(ctx, conn) })
		tap.FailEach(t, func() error { _, err := d.List(ctx, conn); return err })
		tap.FailEach(t, func() error { _, err := d.Roles(ctx, conn); return err })
		tap.FailEach(t, func() error { _, _, err := d.Progress(ctx, conn); return err })
		tap.FailEach(t, func() error { _, err := d.Follow(ctx, conn, "00000002/2", "00000001/1"); return err })
		tap.FailEach(t, func() error {
			_, err := d.Audit(ctx, conn, []*wire.Audit{{Xid: 3, Commit: true, Forked: true}})
			return err
		})
	})
}

func TestPostgresTellsHowOneServerFollowsAnother(t *testing.T) {
	type succession = database.Succession
	_, tap, conn := tapped(t, api.Database_postgres)
	const previous, fork = "0000000A/1", 1<<32 | 0x20
	for what, c := range map[string]struct {
		timeline           string
		replayed           uint64
		received           bool
		lastCommit         int
		mayRead, isRefused bool
		want               succession
	}{
		"a former primary":            {timeline: "00000009", isRefused: true},
		"a clean restart":             {timeline: "0000000A", want: succession{Restart: true}},
		"a crash":                     {timeline: "0000000A", replayed: 50, mayRead: true, want: succession{Restart: true, Recovered: 50}},
		"a promotion beside it":       {timeline: "0000000A", replayed: 50, received: true, want: succession{Recovered: 50}},
		"one that had no source":      {timeline: "0000000A", replayed: 0x10, mayRead: true, want: succession{Recovered: 0x10}},
		"its standby":                 {timeline: "0000000B", replayed: 50, received: true, lastCommit: 7, want: succession{Fork: 50, LastCommit: 7}},
		"one that replayed no commit": {timeline: "0000000B", replayed: 50, received: true},
		"one that has crashed since":  {timeline: "0000000B", replayed: 50, lastCommit: 7, want: succession{LastCommit: 7}},
		"its standby's standby":       {timeline: "0000000C", replayed: 50, received: true, lastCommit: 7, want: succession{LastCommit: 7}},
		"the same, by its history":    {timeline: "0000000C", replayed: 50, received: true, lastCommit: 7, mayRead: true, want: succession{Fork: fork, LastCommit: 7}},
		"no descendant of it":         {timeline: "0000000D", replayed: 50, received: true, lastCommit: 7, mayRead: true, want: succession{LastCommit: 7}},
	} {
		tap.Instead = map[string]string{
			"pg_last_wal_replay_lsn": fmt.Sprintf("SELECT %d, %t, %d, %t", c.replayed, c.received, c.lastCommit, c.mayRead),
			"SELECT pg_read_file": `SELECT CASE $1::text WHEN 'pg_wal/0000000C.history' THEN E'9\t0/10\twhy\n\n10\t1/20\twhy\n\n11\t2/30\twhy\n'
				ELSE E'9\t0/10\twhy\n' END WHERE $2::int > 0`,
		}
		got, err := postgres.Dialect{}.Follow(t.Context(), conn, c.timeline+"/2", previous)
		if got != c.want || (err != nil) != c.isRefused {
			t.Errorf("%s: got %+v, %v; want %+v", what, got, err, c.want)
		}
	}
}

func TestPostgresListsWholeTransactionIDs(t *testing.T) {
	_, tap, conn := tapped(t, api.Database_postgres)
	_, id := newBranch()
	for _, c := range []struct{ xid, recent uint64 }{{3<<32 + 7, 3<<32 + 9}, {3<<32 + 7, 3<<32 - 5}, {3<<32 - 5, 3<<32 + 7}} {
		tap.Instead = map[string]string{"pg_prepared_xacts": fmt.Sprintf("SELECT %s, 0, %d, %d, ''", id.Literal(api.Database_postgres), uint32(c.xid), c.recent)}
		if listed, err := (postgres.Dialect{}).List(t.Context(), conn); err != nil || len(listed) != 1 || listed[0].XID != c.xid {
			t.Errorf("%+v is listed as %+v, %v", c, listed, err)
		}
	}
}

func TestPostgresPlacesABranchBetweenHeartbeats(t *testing.T) {
	f, d := newFixture(t, api.Database_postgres), postgres.Dialect{}
	conn, err := f.Conn(t.Context())
	must(t, err)
	defer conn.Close()
	// Neither the session's setting nor an earlier warning counts.
	_, err = conn.ExecContext(t.Context(), "SET synchronous_commit = off; DO 'BEGIN RAISE WARNING ''old''; END'")
	must(t, err)
	before, err := d.Heartbeat(t.Context(), conn)
	must(t, err)
	now, text, err := d.Progress(t.Context(), conn)
	must(t, err)
	position, err := strconv.ParseUint(strings.TrimPrefix(text, coordinator.UpperBound), 10, 64)
	must(t, err)
	after, err := d.Heartbeat(t.Context(), conn)
	must(t, err)
	// A fork at the end of the log has all that was listed.
	if !strings.HasPrefix(text, coordinator.UpperBound) || before > position || position+1 != now.GetHeartbeat() || after <= position {
		t.Errorf("the heartbeats are %d and %d; between them the log is flushed to %d, and the position is %d", before, after, now.GetHeartbeat(), position)
	}
	unused := &wire.Audit{Xid: 1 << 40, Commit: true}
	if wrong, err := d.Audit(t.Context(), conn, []*wire.Audit{unused}); err != nil || wrong[unused] != api.Heuristic_lost {
		t.Errorf("a commit under an xid that the server has not reached gave %v, %v", wrong, err)
	}
}

func TestMySQLCountsHeartbeatsInEachServersOwnRow(t *testing.T) {
	f, _, conn := tapped(t, api.Database_mysql)
	ctx, d, self := t.Context(), &mysql.Dialect{}, f.Value(t, "SELECT "+xa.MySQLServer)
	beatsAbove := func(least uint64) uint64 {
		t.Helper()
		beat, err := d.Heartbeat(ctx, conn)
		must(t, err)
		if now, _, err := d.Progress(ctx, conn); err != nil || beat <= least || now.GetHeartbeat() != beat {
			t.Errorf("the heartbeat is %d, want one above %d; the server then stands at %v, %v", beat, least, now, err)
		}
		return beat
	}
	last := beatsAbove(beatsAbove(1))
	f.Run(t, "INSERT INTO decree_heartbeat VALUES ('source', 500)")
	if now, _, err := d.Progress(ctx, conn); err != nil || now.GetHeartbeat() != last {
		t.Errorf("with another server's row it stands at %v, want %d: %v", now, last, err)
	}
	beatsAbove(500)
	f.Run(t, "DELETE FROM decree_heartbeat WHERE server <> 'source'")
	beatsAbove(500)
	for previous, fork := range map[string]uint64{"source": 500, "stranger": 0, self: 0} {
		if got, err := d.Follow(ctx, conn, self, previous); err != nil || got != (database.Succession{Fork: fork}) {
			t.Errorf("it follows %s as %+v, want the fork %d: %v", previous, got, fork, err)
		}
	}
}

func TestMySQLNeedsItsHeartbeatUnlessItHasNoBinaryLog(t *testing.T) {
	_, tap, conn := tapped(t, api.Database_mysql)
	tap.Before = func(step string) error {
		if strings.Contains(step, "decree_heartbeat") {
			return errors.New("the server says: Error 1142 (42000): denied")
		}
		return nil
	}
	for binlog, ok := range map[string]bool{"0": true, "1": false, "no_such_column": false} {
		tap.Instead = map[string]string{"@@log_bin": "SELECT " + binlog}
		if beat, err := new(mysql.Dialect).Heartbeat(t.Context(), conn); (err == nil) != ok || (beat > 0) != ok {
			t.Errorf("with log_bin = %s it gave %d, %v", binlog, beat, err)
		}
	}
}

func TestMySQLIsNotFollowedWhileItAppliesItsRelayLog(t *testing.T) {
	_, tap, conn := tapped(t, api.Database_mysql)
	for _, c := range []struct {
		running, file string
		position      int
		ok            bool
	}{{"Yes", "log.2", 9, true}, {"Yes", "log.2", 8, false}, {"Yes", "log.1", 9, false}, {"No", "log.1", 8, true}} {
		for _, mariaDB := range []bool{true, false} {
			for _, previous := range []string{"a", "b"} {
				tap.Instead = replicaStatus(mariaDB, c.running, c.file, c.position)
				if _, err := new(mysql.Dialect).Follow(t.Context(), conn, "b", previous); (err == nil) != c.ok {
					t.Errorf("%+v, as MariaDB: %t, after %s: %v", c, mariaDB, previous, err)
				}
			}
		}
	}
}

func TestMySQLDoubtsEachCommitThatANewServerCannotShow(t *testing.T) {
	_, tap, conn := tapped(t, api.Database_mysql)
	tap.Instead = map[string]string{"gtid_executed": "SELECT '0-1-10,0-2-30'"}
	doubted := map[*wire.Audit]bool{
		{Commit: true, Forked: true, Position: "0-1-10"}:      false,
		{Commit: true, Forked: true, Position: "0-1-11"}:      true,
		{Commit: true, Forked: true, Position: "0-1-10,junk"}: true,
		{Commit: true, Forked: true}:                          true,
		{Commit: true, Position: "0-1-11"}:                    false,
		{Forked: true, Position: "0-1-11"}:                    false,
	}
	var audits []*wire.Audit
	for audit := range doubted {
		audits = append(audits, audit)
	}
	wrong, err := new(mysql.Dialect).Audit(t.Context(), conn, audits)
	must(t, err)
	for audit, want := range doubted {
		if kind, found := wrong[audit]; found != want || found && kind != api.Heuristic_maybe_lost {
			t.Errorf("%v: reported: %t, as %v", audit, found, kind)
		}
	}
}

func TestMySQLListsEachBranchOnceAndLetsItAge(t *testing.T) {
	_, tap, conn := tapped(t, api.Database_mysql)
	row := func(format int, id xa.ID) string {
		gtrid, bqual, _ := strings.Cut(id.Literal(api.Database_mysql), ",")
		return fmt.Sprintf("SELECT %d, LENGTH(%s), LENGTH(%s), CONCAT(%[2]s, %[3]s)", format, gtrid, bqual)
	}
	_, first := newBranch()
	_, foreign := newBranch()
	_, last := newBranch()
	tap.Instead = map[string]string{"XA RECOVER": strings.Join([]string{row(1, first), row(1, first), row(2, foreign), "SELECT 1, 1, 0, 'x'", row(1, last)}, " UNION ALL ")}
	d := &mysql.Dialect{}
	_, err := d.List(t.Context(), conn)
	must(t, err)
	began := time.Now()
	must(t, conn.QueryRowContext(t.Context(), "SELECT 1").Scan(new(int)))
	age := time.Since(began)
	if listed, err := d.List(t.Context(), conn); err != nil || len(listed) != 2 || listed[0].ID != first || listed[1].ID != last || listed[0].For < age {
		t.Errorf("after %v the listing is %+v, %v", age, listed, err)
	}
}

func TestMySQLEnrollsOnlyAFitServerAndKeepsItsIdentity(t *testing.T) {
	f, tap, conn := tapped(t, api.Database_mysql)
	const query = "SELECT COALESCE(MAX(identity), '') FROM decree_identity"
	identity := f.Value(t, query)
	tap.Instead = map[string]string{"COUNT(*)": "SELECT 0"} // another node has got ahead
	if err := new(mysql.Dialect).Enroll(t.Context(), conn); err != nil || f.Value(t, query) != identity {
		t.Errorf("enrolling again changed the identity, or gave %v", err)
	}
	f.Run(t, "DELETE FROM decree_identity")
	for _, unfit := range [][2]string{{"VERSION()", "'8.0.29'"}, {"VERSION()", "'10.5.1-MariaDB'"}, {"xa_detach_on_prepare", "0"}, {"@@read_only", "1"}} {
		tap.Instead = map[string]string{unfit[0]: "SELECT " + unfit[1]}
		if err := new(mysql.Dialect).Enroll(t.Context(), conn); err == nil || f.Value(t, query) != "" {
			t.Errorf("with %v it wrote an identity, or gave %v", unfit, err)
		}
	}
}
