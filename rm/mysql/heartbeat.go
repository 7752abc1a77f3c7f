package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/rm/database"
)

// A heartbeat counts up, in the row of the server that writes it. Replicas apply in the order of
// commits, so one that has a count has all before it. With one row for all, a promoted
// replica's own heartbeats would pass for those of its source that it has lost.
const (
	createHeartbeat = "CREATE TABLE IF NOT EXISTS decree_heartbeat (server VARCHAR(36) PRIMARY KEY, beat BIGINT NOT NULL) ENGINE=InnoDB"
	writeHeartbeat  = "INSERT INTO decree_heartbeat VALUES (?, LAST_INSERT_ID(? + 1)) ON DUPLICATE KEY UPDATE beat = LAST_INSERT_ID(GREATEST(beat, ?) + 1)"
	// noHeartbeat stands for a server that has no row.
	noHeartbeat = 1
)

// missing reports whether a table is not there, or not for this account.
func missing(err error) bool {
	const tableDenied, columnDenied = "1142", "1143"
	_, number := xa.ErrorCodes(err)
	return number == noSuchTable || number == tableDenied || number == columnDenied
}

// Heartbeat implements database.Dialect.
func (*Dialect) Heartbeat(ctx context.Context, conn *sql.Conn) (uint64, error) {
	beat, err := beatOnce(ctx, conn)
	if _, number := xa.ErrorCodes(err); number == noSuchTable {
		if _, err = conn.ExecContext(ctx, createHeartbeat); err == nil {
			beat, err = beatOnce(ctx, conn)
		}
	}
	if !missing(err) {
		return beat, err
	}
	// Without a binary log there is no replica to wait for, and each commit is flushed by itself.
	var binlog bool
	if conn.QueryRowContext(ctx, "SELECT @@log_bin").Scan(&binlog) != nil || binlog {
		return 0, fmt.Errorf("%w; see decree doctor", err)
	}
	return noHeartbeat, nil
}

func beatOnce(ctx context.Context, conn *sql.Conn) (uint64, error) {
	var server string
	var highest int64
	if err := conn.QueryRowContext(ctx, "SELECT "+xa.MySQLServer+", COALESCE(MAX(beat), 1) FROM decree_heartbeat").Scan(&server, &highest); err != nil {
		return 0, err
	}
	// A write that waits for a replica keeps the row, and the server does not notice
	// a caller that has left. Those behind it must not use up its connections.
	if _, err := conn.ExecContext(ctx, "SET innodb_lock_wait_timeout = 1"); err != nil {
		return 0, err
	}
	var result sql.Result
	err := untilAcknowledged(ctx, conn, func() (err error) {
		result, err = conn.ExecContext(ctx, writeHeartbeat, server, highest, highest)
		return err
	})
	if _, reset := conn.ExecContext(ctx, "SET innodb_lock_wait_timeout = DEFAULT"); err != nil || reset != nil {
		if _, number := xa.ErrorCodes(err); number == lockWaitTimeout { // behind another heartbeat
			return 0, database.ErrUnacknowledged
		}
		return 0, cmp.Or(err, reset)
	}
	beat, err := result.LastInsertId()
	return uint64(beat), err
}

// readHeartbeat returns the last heartbeat of a server that this one has.
func readHeartbeat(ctx context.Context, conn *sql.Conn, server string) (beat uint64, _ error) {
	err := conn.QueryRowContext(ctx, "SELECT beat FROM decree_heartbeat WHERE server = ?", server).Scan(&beat)
	if missing(err) || errors.Is(err, sql.ErrNoRows) {
		return noHeartbeat, nil
	}
	return beat, err
}
