// Package pgxbranch runs pgx statements in a Decree transaction.
package pgxbranch

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/client"
)

// Tx is a transaction in one PostgreSQL database, or a savepoint within it. It is a pgx.Tx, and ends with its unit.
type Tx struct {
	*session
	savepoint string // empty for the branch itself
	finished  bool   // by Commit or Rollback
}

var _ pgx.Tx = (*Tx)(nil)

// begun is pgx's own transaction. It lends LargeObjects and Conn, which must not be used after the unit's function.
type begun = pgx.Tx

// session is a branch's connection.
type session struct {
	begun
	branch *client.Branch
	conn   *pgxpool.Conn
	ended  bool
	wrote  bool
	count  int      // of all savepoints
	open   []string // of those
}

// Begin takes a connection from pool, whose database the nodes know under the name resource.
func Begin(unit *client.Unit, resource string, pool *pgxpool.Pool) (*Tx, error) {
	return BeginAt(unit, resource, pool, sql.LevelDefault)
}

// BeginAt is Begin at an isolation level.
func BeginAt(unit *client.Unit, resource string, pool *pgxpool.Pool, level sql.IsolationLevel) (*Tx, error) {
	s := &session{}
	var err error
	if s.branch, err = unit.Enlist(resource, level, func(ctx context.Context) (_ client.Conn, err error) {
		s.conn, err = pool.Acquire(ctx)
		return beginning{connection{s.conn}, s}, err
	}); err != nil {
		return nil, err
	}
	s.branch.Finally(func() error {
		if s.ended = true; len(s.open) > 0 {
			s.branch.Doom("a transaction that was begun within the branch has neither committed nor rolled back")
		}
		return nil
	})
	return &Tx{session: s}, nil
}

// beginning has pgx send the branch's first statement.
type beginning struct {
	connection
	session *session
}

func (b beginning) Exec(ctx context.Context, statement string) (err error) {
	if b.session.begun != nil || !strings.HasPrefix(statement, "BEGIN") {
		return b.connection.Exec(ctx, statement)
	}
	b.session.begun, err = b.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: statement})
	return err
}

// closed keeps a statement off a connection that may be another's by now.
// The branch itself takes statements after a Commit, and a Rollback then counts again.
func (tx *Tx) closed() bool {
	tx.finished = tx.finished && tx.savepoint != ""
	return tx.ended || tx.finished
}

// Exec runs a statement.
func (tx *Tx) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	if tx.closed() {
		return pgconn.CommandTag{}, pgx.ErrTxClosed
	}
	tag, err := tx.conn.Exec(tx.branch.Context(ctx), query, args...)
	tx.noteTag(tag)
	return tag, tx.branch.Note(err)
}

// ExecRows runs a statement, and aborts the transaction unless it affects that many rows.
func (tx *Tx) ExecRows(ctx context.Context, rows int64, query string, args ...any) error {
	tag, err := tx.Exec(ctx, query, args...)
	if err != nil {
		return err
	}
	return tx.branch.ExpectRows(tag.RowsAffected(), rows)
}

// Query runs a query.
func (tx *Tx) Query(ctx context.Context, query string, args ...any) (pgx.Rows, error) {
	if tx.closed() {
		return closed{}, pgx.ErrTxClosed
	}
	rows, err := tx.conn.Query(tx.branch.Context(ctx), query, args...)
	tx.branch.Finally(func() error {
		rows.Close()
		tx.noteTag(rows.CommandTag())
		return clientError(rows.Err())
	})
	return rows, tx.branch.Note(err)
}

// clientError leaves the server's errors out, which a rollback to a savepoint may have undone by now.
func clientError(err error) error {
	if _, fromServer := errors.AsType[*pgconn.PgError](err); fromServer {
		return nil
	}
	return err
}

// QueryRow runs a query that returns at most one row.
func (tx *Tx) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	if tx.closed() {
		return closed{}
	}
	return row{tx.conn.QueryRow(tx.branch.Context(ctx), query, args...), tx.branch}
}

type row struct {
	pgx.Row
	branch *client.Branch
}

func (r row) Scan(into ...any) error {
	err := r.Row.Scan(into...)
	if errors.Is(err, pgx.ErrNoRows) {
		return err
	}
	return r.branch.Note(err)
}

// SendBatch sends several statements at once.
func (tx *Tx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if tx.closed() {
		return closedBatch{}
	}
	results := tx.conn.SendBatch(tx.branch.Context(ctx), batch)
	tx.branch.Finally(func() error { return clientError(results.Close()) })
	return results
}

// CopyFrom loads rows in bulk.
func (tx *Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	if tx.closed() {
		return 0, pgx.ErrTxClosed
	}
	rows, err := tx.conn.CopyFrom(tx.branch.Context(ctx), table, columns, source)
	return rows, tx.branch.Note(err)
}

// Prepare makes a named statement, which stays with the connection.
func (tx *Tx) Prepare(ctx context.Context, name, query string) (*pgconn.StatementDescription, error) {
	if tx.closed() {
		return nil, pgx.ErrTxClosed
	}
	description, err := tx.conn.Conn().Prepare(tx.branch.Context(ctx), name, query)
	return description, tx.branch.Note(err)
}

// connection implements client.Conn.
type connection struct{ conn *pgxpool.Conn }

func (c connection) Exec(ctx context.Context, statement string) error {
	_, err := c.conn.Exec(ctx, statement)
	return err
}

func (c connection) QueryRow(ctx context.Context, query string, into ...any) error {
	return c.conn.QueryRow(ctx, query).Scan(into...)
}

// Release ignores the error of closing, which says only that the connection is gone already.
func (c connection) Release(reusable bool) {
	if !reusable {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = c.conn.Conn().Close(ctx)
	}
	c.conn.Release()
}
