package pgxbranch

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Begin starts a nested transaction, which is a savepoint.
func (tx *Tx) Begin(ctx context.Context) (pgx.Tx, error) {
	tx.count++
	nested := &Tx{session: tx.session, savepoint: fmt.Sprint("decree_", tx.count)}
	if _, err := tx.Exec(ctx, "SAVEPOINT "+nested.savepoint); err != nil {
		return nil, err
	}
	tx.open = append(tx.open, nested.savepoint)
	return nested, nil
}

// Commit keeps a nested transaction's work. On the branch itself it does nothing, since the unit commits.
func (tx *Tx) Commit(ctx context.Context) error { return tx.finish(ctx, "RELEASE SAVEPOINT ") }

// Rollback undoes a nested transaction. On the branch itself it aborts the unit, unless Commit has come first.
func (tx *Tx) Rollback(ctx context.Context) error {
	if !tx.ended && !tx.finished && tx.savepoint == "" {
		tx.branch.Doom("the function has rolled its transaction back")
	}
	return tx.finish(ctx, "ROLLBACK TO SAVEPOINT ")
}

func (tx *Tx) finish(ctx context.Context, verb string) (err error) {
	at := slices.Index(tx.open, tx.savepoint)
	if tx.ended || tx.finished || tx.savepoint != "" && at < 0 {
		return pgx.ErrTxClosed
	}
	if tx.savepoint != "" {
		// One that fails stays open, or work that was to be undone would commit.
		if _, err = tx.Exec(ctx, verb+tx.savepoint); err == nil {
			tx.open = tx.open[:at]
		}
	}
	tx.finished = err == nil
	return err
}

// closed is the result of a query that has not run. pgx lets a caller leave its error to the rows.
// Like Tx, it embeds its interface, to which pgx adds methods now and then.
type closed struct{ pgx.Rows }

func (closed) Close()                                       {}
func (closed) Err() error                                   { return pgx.ErrTxClosed }
func (closed) Values() ([]any, error)                       { return nil, pgx.ErrTxClosed }
func (closed) RawValues() [][]byte                          { return nil }
func (closed) Conn() *pgx.Conn                              { return nil }
func (closed) Next() bool                                   { return false }
func (closed) Scan(...any) error                            { return pgx.ErrTxClosed }
func (closed) CommandTag() pgconn.CommandTag                { return pgconn.CommandTag{} }
func (closed) FieldDescriptions() []pgconn.FieldDescription { return nil }

type closedBatch struct{ pgx.BatchResults }

func (closedBatch) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, pgx.ErrTxClosed }
func (closedBatch) Query() (pgx.Rows, error)         { return closed{}, pgx.ErrTxClosed }
func (closedBatch) QueryRow() pgx.Row                { return closed{} }
func (closedBatch) Close() error                     { return pgx.ErrTxClosed }
func (closedBatch) Tx() pgx.Tx                       { return nil }
