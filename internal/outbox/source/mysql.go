package source

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/decree/decree/internal/outbox/eventtable"
)

// mysql is the dialect of MySQL and MariaDB. Its reading of the catalog is in mysql_catalog.go.
type mysql struct{ table eventtable.Table }

// ready rules out a server's default of READ UNCOMMITTED, and locks on the gaps that applications insert into.
func (mysql) ready(ctx context.Context, conn *sql.Conn) error {
	return execAll(ctx, conn, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
}

func (m mysql) account(ctx context.Context, conn *sql.Conn) (string, error) {
	var account string
	err := conn.QueryRowContext(ctx, "SELECT CURRENT_USER()").Scan(&account)
	at := max(0, strings.LastIndex(account, "@"))
	return m.table.Quote(account[:at]) + "@" + m.table.Quote(strings.TrimPrefix(account[at:], "@")), err
}

// bytes cuts text before it converts it, and leaves the NULL that stands for a result past max_allowed_packet.
func (mysql) bytes(_ *layout, c *column, limit int) string {
	cut := func(value string) string {
		if limit == 0 {
			return value
		}
		return fmt.Sprintf("LEFT(%s, %d)", value, limit+1)
	}
	value := cut(c.quoted)
	if c.class != binary {
		value = cut("CAST(CONVERT(" + value + " USING utf8mb4) AS BINARY)")
	}
	if limit == 0 {
		return value
	}
	return fmt.Sprintf("IF(%s IS NULL, x'', %s)", c.quoted, value)
}

func (m mysql) key(l *layout) string {
	return fmt.Sprintf("CONCAT(CAST(CAST(%s AS SIGNED) AS BINARY), x'3a', %s)", l.seq.quoted, m.bytes(l, l.fields[fieldID], fieldLimit(fieldID)))
}

// digest keeps the temporary table in memory. Of two aggregates that collide, the later waits for another read.
func (mysql) digest(value string) string { return "CRC32(" + value + ")" }

// anyOf uses literals, since an argument would be taken for text in the connection's character set.
func (mysql) anyOf(value string, values [][]byte, _ *[]any) string {
	literals := make([]string, len(values))
	for i, each := range values {
		literals[i] = "x'" + hex.EncodeToString(each) + "'"
	}
	return value + " IN (" + strings.Join(literals, ", ") + ")"
}

func (mysql) age(c *column) string {
	return "UNIX_TIMESTAMP(NOW(6)) - UNIX_TIMESTAMP(" + c.quoted + ")"
}

// indexed forces the index: a scan, which is cheaper on a small table, would meet every insert that has not committed.
func (m mysql) indexed(l *layout, where string) string {
	return fmt.Sprintf(" FROM %s AS o FORCE INDEX (%s) WHERE %s", m.table.Quoted(), m.table.Quote(l.seq.index), where)
}

func (m mysql) deletion(l *layout, where string) string {
	return "/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ DELETE o" + m.indexed(l, where)
}

// remove locks the rows first on MySQL, where a DELETE waits a second at least. It then does only for a lock in another index or table.
func (m mysql) remove(ctx context.Context, conn *sql.Conn, l *layout, where string, _ []any) (result sql.Result, err error) {
	if l.mariaDB {
		return conn.ExecContext(ctx, m.deletion(l, where))
	}
	if err := execAll(ctx, conn, "SET SESSION innodb_lock_wait_timeout = 1"); err != nil {
		return nil, err
	}
	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }() // it fails only if the transaction has ended
	if err := tx.QueryRowContext(ctx, "SELECT count(*)"+m.indexed(l, where)+" FOR UPDATE NOWAIT").Scan(new(int)); err != nil {
		return nil, err
	}
	if result, err = tx.ExecContext(ctx, m.deletion(l, where)); err != nil {
		return nil, err
	}
	return result, tx.Commit()
}

func (mysql) alter(ctx context.Context, conn *sql.Conn, statements []string) error {
	err := execAll(ctx, conn, append([]string{"SET SESSION lock_wait_timeout = 1"}, statements...)...)
	return errors.Join(err, execAll(ctx, conn, "SET SESSION lock_wait_timeout = DEFAULT"))
}

func (m mysql) place() (string, []any) {
	return `SELECT CONCAT_WS('/', @@hostname, @@port, @@datadir, IF(@@lower_case_table_names = 0, name, LOWER(name)))
		FROM (SELECT CONCAT(COALESCE(NULLIF(?, ''), DATABASE()), '.', ?) AS name) AS qualified`, []any{m.table.Schema, m.table.Name}
}
