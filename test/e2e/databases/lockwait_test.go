package databases

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
)

func TestMySQLLockWaits(t *testing.T) {
	s := newShop(t, 1)
	// The branches have a pool of one connection, so nothing can come to their aid on another.
	s.billing.SetMaxOpenConns(4)
	blocker, err := s.billing.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { must(t, blocker.Rollback()) }()
	_, err = blocker.ExecContext(t.Context(), change(2, 1))
	must(t, err)
	rival, err := s.billing.Conn(t.Context())
	must(t, err)
	defer rival.Close()
	_, err = rival.ExecContext(t.Context(), "SET innodb_lock_wait_timeout = 3")
	must(t, err)

	s.billing.Run(t, "CREATE TABLE locked (n INT)")
	locker, err := s.billing.Conn(t.Context())
	must(t, err)
	defer locker.Close()
	_, err = locker.ExecContext(t.Context(), "LOCK TABLES locked WRITE")
	must(t, err)
	defer func() { _, err := locker.ExecContext(t.Context(), "UNLOCK TABLES"); must(t, err) }()

	atomic := func(t *testing.T, timeout time.Duration, fn func(context.Context, *sqlbranch.Tx) error) error {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		defer cancel()
		return s.Client.Atomic(ctx, func(ctx context.Context, unit *client.Unit) error {
			tx, err := sqlbranch.Begin(unit, "billing", s.billing.DB)
			if err != nil {
				return err
			}
			return fn(ctx, tx)
		})
	}
	for _, each := range []struct {
		name            string
		unit, statement time.Duration
		before, waits   string
	}{
		{"end at the deadline", 2 * time.Second, time.Hour, "DO 0", change(2, 1)},
		{"end at the deadline though they begin late", 7 * time.Second, time.Hour, "DO SLEEP(5)", change(2, 1)},
		{"for a table end at the deadline", 2 * time.Second, time.Hour, "DO 0", "INSERT INTO locked VALUES (1)"},
		{"end at the statement's own deadline", 30 * time.Second, time.Second, "DO 0", change(2, 1)},
	} {
		t.Run(each.name, func(t *testing.T) {
			err := atomic(t, each.unit, func(ctx context.Context, tx *sqlbranch.Tx) error {
				must(t, tx.ExecRows(ctx, 1, change(1, 1)))
				must(t, tx.ExecRows(ctx, 0, each.before))
				ctx, cancel := context.WithTimeout(ctx, each.statement)
				defer cancel()
				return tx.ExecRows(ctx, 1, each.waits)
			})
			if !errors.Is(err, client.ErrAborted) || !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
			var balance int
			if err := rival.QueryRowContext(t.Context(), "SELECT balance FROM accounts WHERE id = 1 FOR UPDATE").Scan(&balance); err != nil || balance != 100 {
				t.Errorf("the row that the branch had locked gives %d, %v", balance, err)
			}
		})
	}

	t.Run("have their old limit back in the pool", func(t *testing.T) {
		const session = "SELECT CONCAT(CONNECTION_ID(), ' ', @@innodb_lock_wait_timeout, ' ', @@lock_wait_timeout)"
		s.billing.Run(t, "SET innodb_lock_wait_timeout = 40")
		want, billing := s.billing.Value(t, session), on("billing", s.billing, change(1, 0))
		for name, fn := range map[string]work{
			"one phase":  billing,
			"two phases": inTurn(billing, on("orders", s.orders, change(1, 1))),
			"a rollback": inTurn(billing, func(context.Context, *client.Unit) error { return sql.ErrNoRows }),
		} {
			if err := s.Client.Atomic(t.Context(), fn); err != nil && !errors.Is(err, sql.ErrNoRows) {
				t.Errorf("%s: %v", name, err)
			}
			if got := s.billing.Value(t, session); got != want {
				t.Errorf("after %s the connection and its limit are %s, want %s", name, got, want)
			}
		}
	})
	t.Run("keep a limit that the application has set", func(t *testing.T) {
		waits := func(ctx context.Context, tx *sqlbranch.Tx) error {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return tx.ExecRows(ctx, 1, change(2, 1))
		}
		inBranch := atomic(t, 30*time.Second, func(ctx context.Context, tx *sqlbranch.Tx) error {
			must(t, tx.ExecRows(ctx, 0, "SET innodb_lock_wait_timeout = 1"))
			return waits(ctx, tx)
		})
		s.billing.Run(t, "SET innodb_lock_wait_timeout = 1")
		defer s.billing.Run(t, "SET innodb_lock_wait_timeout = DEFAULT")
		if inSession := atomic(t, 30*time.Second, waits); !errors.Is(inBranch, client.ErrConflict) || !errors.Is(inSession, client.ErrConflict) {
			t.Errorf("set in the branch: %v; set in the session: %v", inBranch, inSession)
		}
	})
	t.Run("are not limited between a statement and its ROW_COUNT", func(t *testing.T) {
		var rows int
		must(t, atomic(t, 30*time.Second, func(ctx context.Context, tx *sqlbranch.Tx) error {
			must(t, tx.ExecRows(ctx, 1, change(1, 1)))
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return tx.QueryRowContext(ctx, "SELECT ROW_COUNT()").Scan(&rows)
		}))
		if rows != 1 {
			t.Errorf("it is %d", rows)
		}
	})
}
