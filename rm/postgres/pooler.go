package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/decree/decree/rm/database"
)

// reserveName starts the application_name of a pinned connection.
const reserveName = "decree reserve "

// At this level each statement sees the latest rows, whatever the default is.
const begin = "BEGIN ISOLATION LEVEL READ COMMITTED"

// Pooled implements database.Pooler. A pooler greets its clients with a process id of its own making.
func (Dialect) Pooled(ctx context.Context, conn *sql.Conn) (pooled bool, _ error) {
	var serving uint32
	if err := conn.QueryRowContext(ctx, "SELECT pg_backend_pid()").Scan(&serving); err != nil {
		return false, err
	}
	err := withDriver(conn, func(pg *pgconn.PgConn) error {
		pooled = pg.PID() != serving
		return nil
	})
	return pooled, err
}

// Pin implements database.Pooler. The statements are one query, so the pooler never sees the
// connection outside a transaction. The new one has no snapshot, and so does not hold VACUUM back.
func (Dialect) Pin(ctx context.Context, conn *sql.Conn, holder uint32) error {
	return withDriver(conn, func(pg *pgconn.PgConn) error {
		query := begin
		if holder != 0 {
			query += fmt.Sprintf("; SET LOCAL application_name = '%s%x'", reserveName, holder)
		}
		if pinned(pg) {
			query = "ROLLBACK; " + query
		}
		return pg.Exec(ctx, query).Close()
	})
}

// pinned reports whether a connection is a reserve, since a node opens no other transaction.
func pinned(pg *pgconn.PgConn) bool { return pg.TxStatus() != 'I' }

// runAlone runs each statement outside any transaction, and leaves a reserve in a new one. All go
// out in one write, and PgBouncer keeps its server connection until the last is answered.
func runAlone(ctx context.Context, conn *sql.Conn, statements ...string) error {
	return withDriver(conn, func(pg *pgconn.PgConn) error {
		if pinned(pg) {
			statements = slices.Concat([]string{"ROLLBACK"}, statements, []string{begin})
		}
		pipeline := pg.StartPipeline(ctx)
		for _, each := range statements {
			pipeline.SendQueryParams(each, nil, nil, nil, nil)
			pipeline.SendPipelineSync()
		}
		return errors.Join(pipeline.Flush(), pipeline.Close())
	})
}

// committing makes a query commit on a reserve too.
func committing(pg *pgconn.PgConn, query string) string {
	if pinned(pg) {
		return query + "; COMMIT AND CHAIN"
	}
	return query
}

// The sessions that come from this one's address are taken for the pooler's. Those of other roles may hide theirs.
const crowdQuery = `SELECT count(DISTINCT application_name) FILTER (WHERE reserve AND application_name <> current_setting('application_name')),
	count(*) FILTER (WHERE NOT reserve AND state <> 'idle') + (SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()) > 0,
	count(*) FILTER (WHERE pid IN (SELECT pid FROM pg_locks WHERE NOT granted)) > 0
	FROM pg_stat_activity, starts_with(application_name, '` + reserveName + `') AS reserve
	WHERE datname = current_database() AND pid <> pg_backend_pid()
	AND (state IS NULL OR backend_type = 'client backend' AND client_addr IS NOT DISTINCT FROM inet_client_addr())`

// Crowd implements database.Pooler.
func (Dialect) Crowd(ctx context.Context, conn *sql.Conn) (crowd database.Crowd, _ error) {
	err := conn.QueryRowContext(ctx, crowdQuery).Scan(&crowd.Reserves, &crowd.Busy, &crowd.Blocked)
	return crowd, err
}
