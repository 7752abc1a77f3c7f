// Package sqlbranch runs database/sql statements in a Decree transaction, on
// PostgreSQL, MySQL or MariaDB. It links no driver.
package sqlbranch

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/decree/decree/client"
)

// Tx is a transaction in one database. It has no Commit or Rollback: it ends
// with its unit.
type Tx struct {
	branch *client.Branch
	conn   *sql.Conn
}

// Begin takes a connection from db, which the nodes know under the name resource.
func Begin(unit *client.Unit, resource string, db *sql.DB) (*Tx, error) {
	return BeginAt(unit, resource, db, sql.LevelDefault)
}

// BeginAt is Begin at an isolation level.
func BeginAt(unit *client.Unit, resource string, db *sql.DB, level sql.IsolationLevel) (*Tx, error) {
	var tx Tx
	var err error
	if tx.branch, err = unit.Enlist(resource, level, func(ctx context.Context) (_ client.Conn, err error) {
		tx.conn, err = db.Conn(ctx)
		return connection{tx.conn}, err
	}); err != nil {
		return nil, err
	}
	return &tx, nil
}

// ExecContext runs a statement.
func (tx *Tx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	result, err := tx.conn.ExecContext(tx.branch.ContextFor(ctx, query), query, args...)
	return result, tx.branch.Note(err)
}

// ExecRows runs a statement, and aborts the transaction unless it affects that many rows.
// On MySQL, set clientFoundRows=true to count the rows that an UPDATE matched but left as they were.
func (tx *Tx) ExecRows(ctx context.Context, rows int64, query string, args ...any) error {
	result, err := tx.ExecContext(ctx, query, args...)
	if err != nil {
		return err
	}
	affected, err := result.RowsAffected()
	if err != nil {
		return tx.branch.Note(err)
	}
	return tx.branch.ExpectRows(affected, rows)
}

// QueryContext runs a query.
func (tx *Tx) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	rows, err := tx.conn.QueryContext(tx.branch.ContextFor(ctx, query), query, args...)
	if err == nil {
		tx.branch.Finally(func() error { return closeRows(rows) })
	}
	return rows, tx.branch.Note(err)
}

// closeRows leaves a cancellation out, which database/sql may report of rows that were closed
// before it. One that did interrupt the driver has closed the connection, and so fails the prepare.
func closeRows(rows *sql.Rows) error {
	if err := cmp.Or(rows.Close(), rows.Err()); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// QueryRowContext runs a query that returns at most one row. MySQL may report a failure only
// to Scan, where the unit does not see it, so the unit's function must return that error.
func (tx *Tx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	row := tx.conn.QueryRowContext(tx.branch.ContextFor(ctx, query), query, args...)
	_ = tx.branch.Note(row.Err()) // Scan returns it
	return row
}

// PrepareContext makes a statement, to be closed before the unit's function
// returns. The unit does not see its errors, so the function must return them.
func (tx *Tx) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	statement, err := tx.conn.PrepareContext(tx.branch.ContextFor(ctx, query), query)
	return statement, tx.branch.Note(err)
}

// connection implements client.Conn.
type connection struct{ conn *sql.Conn }

func (c connection) Exec(ctx context.Context, statement string) error {
	_, err := c.conn.ExecContext(ctx, statement)
	return err
}

func (c connection) QueryRow(ctx context.Context, query string, into ...any) error {
	return c.conn.QueryRowContext(ctx, query).Scan(into...)
}

// Release ignores errors, which say only that the connection is gone already.
func (c connection) Release(reusable bool) {
	if reusable {
		_ = c.conn.Close()
	} else {
		_ = c.conn.Raw(func(any) error { return driver.ErrBadConn }) // the one way to keep it out of the pool
	}
}
