// Package postgres lists and finishes PostgreSQL's prepared transactions. It
// keeps no state in a connection, so that PgBouncer may stand in between.
package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/rm/database"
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
	}
	return nil
}

// maySetRole is the privilege for SET ROLE, which version 16 has split from membership. A superuser has it on every role.
const maySetRole = `CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END`

// The view covers every database, but a branch can be finished only from its own.
// It has the low half of each xid; the high half is that of the nearest recent one.
const listQuery = `SELECT gid, greatest(0, extract(epoch FROM clock_timestamp() - prepared))::float8,
	transaction::text::int8, pg_snapshot_xmax(pg_current_snapshot())::text::int8,
	CASE WHEN pg_has_role(owner, ` + maySetRole + `) THEN '' ELSE concat(owner) END
	FROM pg_prepared_xacts WHERE database = current_database()`

// List implements database.Dialect.
func (Dialect) List(ctx context.Context, conn *sql.Conn) ([]database.Prepared, error) {
	var all []database.Prepared
	var gid, foreignRole string
	var seconds float64
	var low, recent int64
	err := database.EachRow(ctx, conn, listQuery, nil, []any{&gid, &seconds, &low, &recent, &foreignRole}, func() {
		if id, ok := xa.Parse(gid); ok {
			all = append(all, database.Prepared{ID: id, For: time.Duration(seconds * float64(time.Second)),
				XID: uint64(recent + int64(int32(low-recent))), ForeignRole: foreignRole})
		}
	})
	return all, err
}

// Finish implements database.Dialect.
func (Dialect) Finish(ctx context.Context, conn *sql.Conn, id xa.ID, commit bool) error {
	const notAllowed = "42501"
	statement := id.Finish(api.Database_postgres, commit)
	err := runAlone(ctx, conn, statement)
	if state, _ := xa.ErrorCodes(err); state == notAllowed {
		err = runAsOwner(ctx, conn, id, statement)
	}
	if xa.Gone(err) {
		return nil // or still preparing, in which case a later sweep lists it
	}
	return err
}

// runAsOwner takes on the role that prepared a branch, since being a member of it is not enough.
//
// The statement cannot run in a transaction, so SET LOCAL will not do. A pooler's other clients never get the role: see runAlone.
func runAsOwner(ctx context.Context, conn *sql.Conn, id xa.ID, statement string) error {
	return runAlone(ctx, conn,
		"SELECT set_config('role', owner, false) FROM pg_prepared_xacts WHERE gid = "+id.Literal(api.Database_postgres), statement, "RESET ROLE")
}

func withDriver(conn *sql.Conn, use func(*pgconn.PgConn) error) error {
	return conn.Raw(func(driver any) error {
		own, ok := driver.(*stdlib.Conn)
		if !ok {
			return fmt.Errorf("the connection is a %T, and not pgx's", driver)
		}
		return use(own.Conn().PgConn())
	})
}

const rolesQuery = `SELECT rolname::text FROM pg_roles WHERE NOT current_setting('is_superuser')::bool
	AND pg_has_role(oid, ` + maySetRole + `) ORDER BY rolname <> current_user, rolname`

// Roles implements database.Dialect.
func (Dialect) Roles(ctx context.Context, conn *sql.Conn) ([]string, error) {
	return database.Texts(ctx, conn, rolesQuery)
}
