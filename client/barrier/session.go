package barrier

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
)

// begin returns a transaction, and what rolls it back unless it has committed.
//
// After a deadlock MySQL is in no transaction, so each statement of a handler that goes on would commit by itself.
// Without autocommit they begin a new one instead, which guard keeps from committing.
func (d dialect) begin(ctx context.Context, db *sql.DB) (_ *sql.Tx, end func(), _ error) {
	if !d.goesOn {
		tx, err := db.BeginTx(ctx, nil)
		return tx, func() { _ = tx.Rollback() }, err // it fails only if the transaction has ended
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, nil, err
	}
	var tx *sql.Tx
	end = func() {
		var err error
		if tx != nil {
			_ = tx.Rollback()
		}
		// Switching autocommit on commits, so be sure that nothing is open.
		for _, statement := range []string{"ROLLBACK", "SET autocommit = @decree_autocommit"} {
			if err == nil {
				_, err = conn.ExecContext(ctx, statement)
			}
		}
		if err != nil {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // which drops it from the pool
		}
		_ = conn.Close()
	}
	if _, err = conn.ExecContext(ctx, "SET @decree_autocommit = @@autocommit, autocommit = 0"); err == nil {
		tx, err = conn.BeginTx(ctx, nil)
	}
	if err != nil {
		end()
	}
	return tx, end, err
}

// guard fails a handler whose transaction has ended under it. A savepoint goes with its transaction.
func (d dialect) guard(handle Handler) Handler {
	if !d.goesOn {
		return handle
	}
	return func(ctx context.Context, tx *sql.Tx, call Call) ([]byte, error) {
		if _, err := tx.ExecContext(ctx, "SAVEPOINT decree_handler"); err != nil {
			return nil, err
		}
		result, err := handle(ctx, tx, call)
		if err != nil {
			return nil, err
		}
		if _, err := tx.ExecContext(ctx, "RELEASE SAVEPOINT decree_handler"); err != nil {
			return nil, fmt.Errorf("the handler has gone on after its transaction had ended, as by a deadlock: %w", err)
		}
		return result, nil
	}
}
