package source

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/decree/decree/internal/outbox/eventtable"
)

// postgres is the dialect of PostgreSQL. Its reading of the catalog is in postgres_catalog.go.
type postgres struct{ table eventtable.Table }

// ready rules out policies, under which rows are missed or stay undeleted without an error.
func (p postgres) ready(ctx context.Context, conn *sql.Conn) error {
	var policed bool
	err := conn.QueryRowContext(ctx, "SELECT coalesce(row_security_active(to_regclass($1)), false)", p.table.Quoted()).Scan(&policed)
	if !policed && !denied(err) {
		return err
	}
	account, unknown := p.account(ctx, conn)
	switch {
	case unknown != nil:
		return unknown
	case policed:
		return fault{"table", "row-level security may hide the table's rows from the node's account", "ALTER ROLE " + account + " BYPASSRLS;", true}
	default:
		return fault{"privileges", err.Error(), "GRANT USAGE ON SCHEMA " + p.table.Quote(p.table.Schema) + " TO " + account + ";", true}
	}
}

func (postgres) account(ctx context.Context, conn *sql.Conn) (name string, err error) {
	err = conn.QueryRowContext(ctx, "SELECT quote_ident(current_user)").Scan(&name)
	return name, err
}

// mayRead is whether the node can read the large object that a column names, or NULL if there is none.
// To try would fail the whole query.
func mayRead(c *column) string {
	return `(SELECT current_setting('lo_compat_privileges')::bool OR pg_has_role(lomowner, 'USAGE') OR EXISTS (SELECT FROM aclexplode(lomacl)
		WHERE privilege_type = 'SELECT' AND (grantee = 0 OR pg_has_role(grantee, 'USAGE'))) FROM pg_largeobject_metadata WHERE oid = ` + c.quoted + ")"
}

func (postgres) bytes(l *layout, c *column, limit int) string {
	var value string
	switch {
	case c.class == binary:
		value = c.quoted + "::bytea"
	case c.class == largeObject && limit > 0:
		value = fmt.Sprintf("CASE WHEN %s THEN lo_get(%s, 0, %d) END", mayRead(c), c.quoted, limit+1)
	case c.class == largeObject: // one that the node may not read fails, so that no dead letter lacks it
		value = fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN lo_get(%s) END", mayRead(c), c.quoted)
	case l.encoding == "SQL_ASCII": // its text is any bytes, and one row that is not UTF-8 would fail the whole query
		value = "convert_to(" + c.quoted + "::text, 'SQL_ASCII')"
	default:
		value = "convert_to(" + c.quoted + "::text, 'UTF8')"
	}
	if limit == 0 {
		return value
	}
	return fmt.Sprintf("coalesce(substr(%s, 1, %d), '')", value, limit+1)
}

func (p postgres) key(l *layout) string {
	return fmt.Sprintf("(convert_to(%s::bigint || ':', 'UTF8') || %s)", l.seq.quoted, p.bytes(l, l.fields[fieldID], fieldLimit(fieldID)))
}

func (postgres) digest(value string) string { return value }

func (postgres) anyOf(value string, values [][]byte, args *[]any) string {
	*args = append(*args, values)
	return fmt.Sprintf("%s = ANY($%d::bytea[])", value, len(*args))
}

func (postgres) age(c *column) string {
	return "extract(epoch FROM clock_timestamp() - " + c.quoted + "::timestamptz)::float8"
}

// deletion sets the time-out before it meets a row, and only for its own transaction.
func (p postgres) deletion(_ *layout, where string) string {
	return "DELETE FROM " + p.table.Quoted() + " WHERE (SELECT set_config('lock_timeout', '1ms', true)) IS NOT NULL AND " + where
}

func (p postgres) remove(ctx context.Context, conn *sql.Conn, l *layout, where string, args []any) (sql.Result, error) {
	return conn.ExecContext(ctx, p.deletion(l, where), args...)
}

// alter sends one message, which is one transaction.
func (postgres) alter(ctx context.Context, conn *sql.Conn, statements []string) error {
	return execAll(ctx, conn, strings.Join(append([]string{"SELECT set_config('lock_timeout', '200ms', true)"}, statements...), "; "))
}

func (p postgres) place() (string, []any) {
	return "SELECT concat_ws('/', system_identifier, current_database(), $1::regclass::oid) FROM pg_control_system()", []any{p.table.Quoted()}
}
