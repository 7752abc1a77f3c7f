// Package postgres lists and finishes PostgreSQL's prepared transactions. It
// keeps no state in a connection, so that PgBouncer may stand in between.
package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/rm/database"
	"github.com/decree/decree/internal/xa"
)

// oldestVersion brought the 64-bit transaction ids that audits use.
const oldestVersion = 130000

// Dialect implements database.Dialect.
type Dialect struct{}

// Enroll implements database.Dialect.
func (Dialect) Enroll(ctx context.Context, conn *sql.Conn) error {
	s, err := readSettings(ctx, conn)
	switch {
	case err != nil:
		return err
	case s.versionNumber < oldestVersion:
		return fmt.Errorf("PostgreSQL %s is too old; 13 or later is needed", s.version)
	case s.standby:
		return fmt.Errorf("the PostgreSQL %s server is a standby; the primary is needed", s.version)
	}
	return nil
}

// The view covers every database, but a branch can be finished only from its own.
// It has the low half of each xid; the high half is that of the nearest recent one.
const listQuery = `SELECT gid, greatest(0, extract(epoch FROM clock_timestamp() - prepared))::float8,
	transaction::text::int8, pg_snapshot_xmax(pg_current_snapshot())::text::int8,
	CASE WHEN owner = current_user OR current_setting('is_superuser')::bool THEN '' ELSE concat(owner) END
	FROM pg_prepared_xacts WHERE database = current_database()`

// List implements database.Dialect.
func (Dialect) List(ctx context.Context, conn *sql.Conn) ([]database.Prepared, error) {
	rows, err := conn.QueryContext(ctx, listQuery)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []database.Prepared
	for rows.Next() {
		var gid, stranger string
		var seconds float64
		var low, recent int64
		if err := rows.Scan(&gid, &seconds, &low, &recent, &stranger); err != nil {
			return nil, err
		}
		if id, ok := xa.Parse(gid); ok {
			all = append(all, database.Prepared{ID: id, For: time.Duration(seconds * float64(time.Second)),
				XID: uint64(recent + int64(int32(low-recent))), Stranger: stranger})
		}
	}
	return all, rows.Err()
}

// Finish implements database.Dialect.
func (Dialect) Finish(ctx context.Context, conn *sql.Conn, id xa.ID, commit bool) error {
	_, err := conn.ExecContext(ctx, id.Finish(api.Database_postgres, commit))
	if xa.Gone(err) {
		return nil // or still preparing, in which case a later sweep lists it
	}
	return err
}

// An xid from the future would fail the whole query.
const endsQuery = `SELECT xid::text, pg_xact_status(xid) FROM unnest($1::text::xid8[]) AS xid
	WHERE xid < pg_snapshot_xmax(pg_current_snapshot())`

// Committed implements database.Dialect.
func (Dialect) Committed(ctx context.Context, conn *sql.Conn, xids []uint64) (map[uint64]bool, error) {
	array := "{" + strings.Join(strings.Fields(strings.Trim(fmt.Sprint(xids), "[]")), ",") + "}"
	rows, err := conn.QueryContext(ctx, endsQuery, array)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	ends := map[uint64]bool{}
	for rows.Next() {
		var xid uint64
		var status sql.NullString // NULL once it is too old
		if err := rows.Scan(&xid, &status); err != nil {
			return nil, err
		}
		if status.String == "committed" || status.String == "aborted" {
			ends[xid] = status.String == "committed"
		}
	}
	return ends, rows.Err()
}

// Role implements database.Dialect.
func (Dialect) Role(ctx context.Context, conn *sql.Conn) (string, error) {
	s, err := readSettings(ctx, conn)
	if s.superuser {
		return "", err
	}
	return s.role, err
}

type settings struct {
	version, role              string
	versionNumber, maxPrepared int
	maxConnections             int
	superuser, standby, fsync  bool
}

func readSettings(ctx context.Context, conn *sql.Conn) (s settings, err error) {
	err = conn.QueryRowContext(ctx, `SELECT current_setting('server_version'), current_user::text,
		current_setting('server_version_num')::int, current_setting('max_prepared_transactions')::int,
		current_setting('max_connections')::int, current_setting('is_superuser')::bool, pg_is_in_recovery(),
		current_setting('fsync')::bool`).
		Scan(&s.version, &s.role, &s.versionNumber, &s.maxPrepared, &s.maxConnections, &s.superuser, &s.standby, &s.fsync)
	return s, err
}

// Diagnose implements database.Dialect.
func (Dialect) Diagnose(ctx context.Context, conn *sql.Conn) []*api.Finding {
	s, err := readSettings(ctx, conn)
	if err != nil {
		return []*api.Finding{database.Finding("settings", false, err.Error(), "")}
	}
	privileges := database.Finding("privileges", true, fmt.Sprintf("%q is a superuser", s.role), "")
	if !s.superuser {
		privileges.Detail = fmt.Sprintf("%q can finish only its own branches, so applications must connect as it", s.role)
		privileges.Mend = fmt.Sprintf(`for other roles: ALTER ROLE "%s" SUPERUSER;`, strings.ReplaceAll(s.role, `"`, `""`))
	}
	return []*api.Finding{
		database.Finding("version", s.versionNumber >= oldestVersion, "PostgreSQL "+s.version, "upgrade to 13 or later"),
		database.Finding("primary", !s.standby, fmt.Sprint("in recovery: ", s.standby), "point --resource at the primary"),
		database.Finding("max_prepared_transactions", s.maxPrepared > 0, fmt.Sprint(s.maxPrepared),
			fmt.Sprintf("ALTER SYSTEM SET max_prepared_transactions = %d; then restart PostgreSQL", 2*s.maxConnections)),
		database.Finding("durability", s.fsync, fmt.Sprint("fsync: ", s.fsync), "ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();"),
		privileges,
	}
}
