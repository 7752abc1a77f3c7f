package source

import (
	"context"
	"database/sql"
)

// dialect is what differs between the kinds of database.
type dialect interface {
	ready(context.Context, *sql.Conn) error
	// describe reads a table's columns and kind from the catalog.
	describe(context.Context, *sql.Conn, *layout) error
	// inspect adds the faults and the objections that only this kind of database has.
	inspect(context.Context, *sql.Conn, *layout) error
	// audit returns the faults that a relay need not look for, and may take longer.
	audit(context.Context, *sql.Conn, *layout) ([]fault, error)
	// guard returns the fault of a table that lacks its guard, with the statements that the node may run itself.
	guard(context.Context, *sql.Conn, *layout) (_ *fault, install []string, _ error)
	// alter runs statements that lock the table, without keeping its writers waiting for long.
	alter(ctx context.Context, conn *sql.Conn, statements []string) error
	// account is the node's, as GRANT names it.
	account(context.Context, *sql.Conn) (string, error)
	// namesakes lists the tables whose names differ from this one's only in case or schema.
	namesakes(context.Context, *sql.Conn) ([]string, error)

	// bytes is a column's value as it is delivered: text in UTF-8, and the rest as it is.
	// Unless the limit is 0, it is cut just past that, and is empty for NULL.
	bytes(l *layout, c *column, limit int) string
	// key is a row's seq in decimal, a colon, and its id.
	key(*layout) string
	// digest is something to group by, for a value of bytes.
	digest(value string) string
	// anyOf is the condition that a value of bytes is among some. It appends to args.
	anyOf(value string, values [][]byte, args *[]any) string
	// age is a column's, in seconds.
	age(*column) string
	// deletion is a statement that locks no other rows than it deletes.
	deletion(l *layout, where string) string
	// remove runs a deletion, which fails if it would have to wait for a row.
	remove(ctx context.Context, conn *sql.Conn, l *layout, where string, args []any) (sql.Result, error)
	// place is a query for what tells the table from all others, by whatever name or resource it is reached.
	place() (query string, args []any)
}

// execAll runs statements up to the first that fails.
func execAll(ctx context.Context, conn *sql.Conn, statements ...string) error {
	for _, statement := range statements {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}
