package barrier

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// Prune deletes the rows that have not changed for longer than age, but for open reservations.
// A saga's step that is older than that and finds no row gets an error, and so gets stuck.
func (b *Barrier) Prune(ctx context.Context, age time.Duration) (deleted int64, _ error) {
	for {
		rows, err := b.pruneSome(ctx, age)
		if err != nil || rows == 0 {
			return deleted, err
		}
		deleted += rows
	}
}

func (b *Barrier) pruneSome(ctx context.Context, age time.Duration) (int64, error) {
	tx, err := b.db.BeginTx(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }() // it fails only if the transaction has ended
	result, err := tx.ExecContext(ctx, b.prune, age.Microseconds())
	if err != nil {
		return 0, err
	}
	rows, err := result.RowsAffected()
	if err != nil || rows == 0 {
		return 0, err
	}
	if _, err := tx.ExecContext(ctx, b.markPruned, age.Microseconds()); err != nil {
		return 0, err
	}
	return rows, tx.Commit()
}

var errPruned = errors.New("the barrier may have pruned its record of this step; see what the service has done, and resolve the step")

// checkPruned is for a call that has found no row. Taken for the first, a compensation would undo nothing, and a retry would run again.
func (b *Barrier) checkPruned(ctx context.Context, tx *sql.Tx, call Call) error {
	var pruned bool
	if err := tx.QueryRowContext(ctx, b.mayBePruned, call.Age.Microseconds()).Scan(&pruned); err != nil {
		return fmt.Errorf("decree_barrier: %w", err)
	}
	if pruned {
		return errPruned
	}
	return nil
}
