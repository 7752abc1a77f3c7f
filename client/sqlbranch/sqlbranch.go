// Package sqlbranch runs database/sql statements in a Decree transaction, on
// PostgreSQL, MySQL or MariaDB. It links no driver.
package sqlbranch

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/decree/decree/client"
)

// Tx is a transaction in one database. It has no Commit or Rollback: it ends
// with its unit. For code that wants database/sql's own types, there are [Tx.SQL] and [Tx.DB].
type Tx struct {
	branch *client.Branch
	db     *sql.DB
	tx     *sql.Tx
}

// Begin takes a connection from db, which the nodes know under the name resource.
func Begin(unit *client.Unit, resource string, db *sql.DB) (*Tx, error) {
	return BeginAt(unit, resource, db, sql.LevelDefault)
}

// BeginAt is Begin at an isolation level.
func BeginAt(unit *client.Unit, resource string, db *sql.DB, level sql.IsolationLevel) (*Tx, error) {
	s := &session{driver: db.Driver(), level: level, statements: map[*sql.Stmt]struct{}{}}
	var err error
	if s.branch, err = unit.Enlist(resource, level, func(ctx context.Context) (_ client.Conn, err error) {
		s.conn, err = db.Conn(ctx)
		return connection{s.conn}, err
	}); err != nil {
		return nil, err
	}
	tx := &Tx{branch: s.branch, db: sql.OpenDB(s)}
	ctx, stop := context.WithCancel(context.WithValue(context.Background(), wholeBranch{}, true))
	s.branch.Finally(func() error {
		defer stop()
		return errors.Join(s.end(), tx.db.Close())
	})
	tx.tx, err = tx.db.BeginTx(ctx, nil)
	return tx, s.branch.Note(err)
}

// SQL is the branch as a *sql.Tx. Its Commit does nothing, since the unit commits. A Rollback before that aborts the unit.
func (tx *Tx) SQL() *sql.Tx { return tx.tx }

// DB is the branch as a *sql.DB, all of whose connections lead to it. A transaction that is begun on it is a savepoint.
func (tx *Tx) DB() *sql.DB { return tx.db }

// ExecContext runs a statement.
func (tx *Tx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return tx.db.ExecContext(ctx, query, args...)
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
	return tx.db.QueryContext(ctx, query, args...)
}

// QueryRowContext runs a query that returns at most one row.
func (tx *Tx) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return tx.db.QueryRowContext(ctx, query, args...)
}

// PrepareContext makes a statement, which ends with the unit's function.
func (tx *Tx) PrepareContext(ctx context.Context, query string) (*sql.Stmt, error) {
	return tx.db.PrepareContext(ctx, query)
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
