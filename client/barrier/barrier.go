// Package barrier is a service's side of sagas and TCC, on PostgreSQL, MySQL or
// MariaDB. It links no driver.
//
// Calls come twice, late and out of order. A barrier runs a handler and the
// record of its call in one local transaction, so that:
//   - a duplicate does nothing, and gives the first result or refusal;
//   - a cancel or a compensation whose try or action took no effect does nothing;
//   - a try or an action that comes after its cancel or compensation is refused.
package barrier

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/sql/xa"
)

// What a handler's error means, if it wraps one of these. After any other
// error, nothing is recorded and the cluster calls again.
var (
	// ErrRefused is a no for good. The handler's writes roll back, and the saga or transaction compensates.
	ErrRefused = errors.New("refused")
	// ErrWorking asks to be called again soon. The handler's writes roll back.
	ErrWorking = errors.New("still working")
)

// Refuse returns an ErrRefused that has a reason as its text.
func Refuse(reason string) error { return refusal(reason) }

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return ErrRefused }

// recorded is a refusal that the branch's row repeats to every later call.
type recorded struct{ refusal }

// deadlockTries is how often a transaction is run that the database picks as a deadlock's victim.
const deadlockTries = 5

var deadlockBackoff = pace.Backoff{First: 2 * time.Millisecond, Max: 16 * time.Millisecond, Jitter: 1}

// Handler does a call's work in tx, which it must not end. It may run again
// after a deadlock. Its result goes to the cluster, and should be JSON.
type Handler func(ctx context.Context, tx *sql.Tx, call Call) (result []byte, err error)

// Barrier keeps a row for each branch in the table decree_barrier. It is safe for concurrent use.
type Barrier struct {
	db *sql.DB
	dialect
}

// Postgres returns the barrier for a PostgreSQL database.
func Postgres(db *sql.DB) *Barrier { return &Barrier{db, postgres} }

// MySQL returns the barrier for a MySQL or MariaDB database.
func MySQL(db *sql.DB) *Barrier { return &Barrier{db, mysql} }

// CreateTable creates the barrier's table, unless it exists. Several processes may call it at once.
func (b *Barrier) CreateTable(ctx context.Context) error {
	if _, err := b.db.ExecContext(ctx, b.schema); err != nil {
		return fmt.Errorf("creating decree_barrier: %w", err)
	}
	return nil
}

// row is what has become of a branch.
type row struct {
	state string
	// first is the result or the refusal of the action or try, and second that of what followed.
	first, second []byte
}

// The states of a row.
const (
	fresh     = "new"
	done      = "done"
	reserved  = "reserved"
	refused   = "refused"
	confirmed = "confirmed"
	undone    = "undone"
)

// Do runs a handler for a call, unless the branch's record says otherwise.
func (b *Barrier) Do(ctx context.Context, call Call, handle Handler) ([]byte, error) {
	if err := call.check(); err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		result, err := b.once(ctx, call, handle)
		if state, _ := xa.ErrorCodes(err); !strings.HasPrefix(state, "40") || try == deadlockTries {
			return result, err
		}
		if !pace.Pause(ctx, deadlockBackoff.Delay(try-1)) {
			return nil, err
		}
	}
}

func (b *Barrier) once(ctx context.Context, call Call, handle Handler) ([]byte, error) {
	tx, end, err := b.begin(ctx, b.db)
	if err != nil {
		return nil, err
	}
	defer end()
	// The insert comes first and locks the row. A locking read of a missing row
	// would take a gap lock in MySQL, on which two cancels deadlock.
	if _, err := tx.ExecContext(ctx, b.claim, call.GID, call.Branch); err != nil {
		return nil, fmt.Errorf("decree_barrier: %w", err)
	}
	var before row
	if err := tx.QueryRowContext(ctx, b.read, call.GID, call.Branch).Scan(&before.state, &before.first, &before.second); err != nil {
		return nil, fmt.Errorf("decree_barrier: %w", err)
	}
	if before.state == fresh && call.Age > 0 {
		if err := b.checkPruned(ctx, tx, call); err != nil {
			return nil, err
		}
	}
	after, err := before.pass(ctx, tx, call, b.guard(handle))
	if err != nil {
		return nil, err
	}
	if after.state != before.state {
		if _, err := tx.ExecContext(ctx, b.write, after.state, after.first, after.second, call.GID, call.Branch); err != nil {
			return nil, fmt.Errorf("decree_barrier: %w", err)
		}
	}
	if err := tx.Commit(); err != nil {
		return nil, err
	}
	return after.answer(call)
}

// pass returns the row as a call leaves it.
func (r row) pass(ctx context.Context, tx *sql.Tx, call Call, handle Handler) (_ row, err error) {
	undoes := call.Op == api.OpCompensate || call.Op == api.OpCancel
	switch {
	case call.opens() && r.state == fresh:
		return open(ctx, tx, call, handle)
	case call.opens(), undoes && (r.state == undone || r.state == refused), !undoes && r.state == confirmed:
	case undoes && r.state == fresh:
		r.state = undone
	case undoes && (r.state == done || r.state == reserved):
		r.state = undone
		r.second, err = handle(ctx, tx, call)
	case r.state == reserved:
		r.state = confirmed
		r.second, err = handle(ctx, tx, call)
	default:
		err = fmt.Errorf("a %s came for a branch that the barrier has as %s", call.Op, r.state)
	}
	return r, err
}

// open runs an action or a try. A refusal is recorded too, or a late duplicate might succeed.
func open(ctx context.Context, tx *sql.Tx, call Call, handle Handler) (row, error) {
	if _, err := tx.ExecContext(ctx, "SAVEPOINT decree_barrier"); err != nil {
		return row{}, err
	}
	switch result, err := handle(ctx, tx, call); {
	case errors.Is(err, ErrRefused):
		_, rollbackErr := tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT decree_barrier")
		return row{state: refused, first: []byte(err.Error())}, rollbackErr
	case call.Op == api.OpTry:
		return row{state: reserved, first: result}, err
	default:
		return row{state: done, first: result}, err
	}
}

func (r row) answer(call Call) ([]byte, error) {
	switch {
	case !call.opens():
		return r.second, nil
	case r.state == refused:
		return nil, recorded{refusal(r.first)}
	case r.state == undone:
		return nil, recorded{"it came after its cancel or compensation"}
	default:
		return r.first, nil
	}
}
