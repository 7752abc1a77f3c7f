package databases

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func heedless(part work) work {
	return func(ctx context.Context, unit *client.Unit) error {
		_ = part(ctx, unit)
		return nil
	}
}

func TestAborts(t *testing.T) {
	s := newShop(t, 1)
	s.orders.Run(t, "CREATE TABLE lines (account INT REFERENCES accounts DEFERRABLE INITIALLY DEFERRED)")
	otherOrders, otherBilling := dbtest.Create(t, s.orders.Server, schema...), dbtest.Create(t, s.billing.Server, schema...)
	for name, c := range map[string]struct {
		then   work
		cause  api.Cause
		reason string
	}{
		"a statement in PostgreSQL":  {on("orders", s.orders, change(2, -500)), api.Cause_refused, "accounts_balance_check"},
		"one whose error is dropped": {heedless(on("orders", s.orders, change(2, 1), change(2, -500))), api.Cause_refused, "accounts_balance_check"},
		"a statement in MySQL":       {on("billing", s.billing, "INSERT INTO accounts VALUES (2, 0)"), api.Cause_refused, "Duplicate"},
		"one that MySQL would skip":  {heedless(on("billing", s.billing, change(2, 1), "nonsense")), api.Cause_refused, "syntax"},
		"a deferred constraint":      {on("orders", s.orders, "INSERT INTO lines VALUES (99)"), api.Cause_refused, "lines_account_fkey"},
		"a temporary table":          {on("orders", s.orders, "CREATE TEMP TABLE scratch (n INT)"), api.Cause_refused, "temporary"},
		"a NOTIFY":                   {on("orders", s.orders, change(2, 1), "NOTIFY news"), api.Cause_refused, "NOTIFY"},
		"a statement that ends it":   {on("orders", s.orders, change(2, 1), "ROLLBACK"), api.Cause_refused, "ended the transaction"},
		"a serialization failure":    {s.writeSkew, api.Cause_conflict, "could not serialize"},
		"a deadlock in MySQL":        {heedless(s.deadlock), api.Cause_conflict, "Deadlock"},
		"an unknown resource":        {on("stock", s.orders), api.Cause_wrong_resource, `no resource "stock"`},
		"another PostgreSQL":         {on("orders", otherOrders, change(1, 1)), api.Cause_wrong_resource, "another database"},
		"another MySQL":              {on("billing", otherBilling, change(1, 1)), api.Cause_wrong_resource, "another database"},
		"another kind":               {on("billing", s.orders), api.Cause_wrong_resource, "another database"},
		"a count of rows": {s.both(func(ctx context.Context, _ *client.Unit, orders *pgxbranch.Tx, _ *sqlbranch.Tx) error {
			return orders.ExecRows(ctx, 1, change(99, 1))
		}), api.Cause_check_failed, "affected 0 rows, not 1"},
		"a check on a shard": {func(_ context.Context, unit *client.Unit) error {
			unit.Apply(client.Add("stock", -1, client.Min(0)))
			return nil
		}, api.Cause_out_of_bounds, "below the minimum"},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{}, inTurn(s.transfer(1, client.Put("trace", "x")), c.then))
			if !errors.Is(err, client.ErrAborted) || result.Cause != c.cause || !strings.Contains(result.Reason, c.reason) {
				t.Errorf("got %v (%v), want %v with %q", err, result.Cause, c.cause, c.reason)
			}
			s.expectUntouched(t)
		})
	}
	t.Run("the driver's error is kept", func(t *testing.T) {
		err := s.Client.Atomic(t.Context(), on("orders", s.orders, "INSERT INTO lines VALUES (99)"))
		if server, ok := errors.AsType[*pgconn.PgError](err); !ok || server.Code != "23503" || !errors.Is(err, client.ErrAborted) {
			t.Errorf("got %v", err)
		}
		s.expectUntouched(t)
	})
	t.Run("the function's own error", func(t *testing.T) {
		own := errors.New("sold out")
		if err := s.Client.Atomic(t.Context(), inTurn(s.transfer(1), func(context.Context, *client.Unit) error { return own })); !errors.Is(err, own) {
			t.Errorf("got %v", err)
		}
		s.expectUntouched(t)
	})
	t.Run("a panic", func(t *testing.T) {
		defer s.expectUntouched(t)
		defer func() { _ = recover() }()
		t.Errorf("got %v", s.Client.Atomic(t.Context(), inTurn(s.transfer(1), func(context.Context, *client.Unit) error { panic("bug") })))
	})
	t.Run("a lost connection in one phase is unknown", func(t *testing.T) {
		s.orders.Run(t, "CREATE TABLE fatal (n INT)",
			"CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); RETURN NULL; END'",
			"CREATE CONSTRAINT TRIGGER die AFTER INSERT ON fatal INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION die()")
		if err := s.Client.Atomic(t.Context(), on("orders", s.orders, "INSERT INTO fatal VALUES (1)")); !errors.Is(err, client.ErrUnknown) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("opposite orders", s.oppositeOrders)
}

// expectUntouched does not wait for recovery, and then shows that the pools' connections are sound.
func (s shop) expectUntouched(t *testing.T) {
	t.Helper()
	if ids, err := s.prepared(t.Context(), ""); err != nil || len(ids) > 0 {
		t.Errorf("prepared: %v, %v", ids, err)
	}
	s.expectBalances(t, 1, "100", "100")
	s.expectBalances(t, 2, "100", "100")
	s.Expect(t, "trace", "")
	clustertest.Eventually(t, func() error { // pgx closes a broken connection in the background
		if s.orders.Stats().InUse+s.billing.Stats().InUse+int(s.pool.Stat().AcquiredConns()) > 0 {
			return errors.New("a connection has not come back to its pool")
		}
		return nil
	})
	if open := s.orders.Value(t, "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in transaction%'"); open != "0" {
		t.Errorf("%s connections are idle in a transaction", open)
	}
	for range s.billing.Stats().Idle {
		tx, err := s.billing.BeginTx(t.Context(), nil) // which fails inside a branch
		must(t, err)
		defer func() { must(t, tx.Rollback()) }()
	}
}

// writeSkew fails only at the prepare.
func (s shop) writeSkew(ctx context.Context, unit *client.Unit) error {
	for range 2 {
		tx, err := sqlbranch.BeginAt(unit, "orders", s.orders.DB, sql.LevelSerializable)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "INSERT INTO lines SELECT 2 WHERE NOT EXISTS (SELECT FROM lines)"); err != nil {
			return err
		}
	}
	return nil
}

func (s shop) deadlock(ctx context.Context, unit *client.Unit) error {
	var branches [2]*sqlbranch.Tx
	for i := range branches {
		var err error
		if branches[i], err = sqlbranch.Begin(unit, "billing", s.billing.DB); err != nil {
			return err
		}
		if _, err = branches[i].ExecContext(ctx, "SELECT * FROM accounts WHERE id = 2 LOCK IN SHARE MODE"); err != nil {
			return err
		}
	}
	var both sync.WaitGroup
	for _, tx := range branches {
		both.Go(func() { _, _ = tx.ExecContext(ctx, change(2, 1)) })
	}
	both.Wait()
	return nil
}

func (s shop) oppositeOrders(t *testing.T) {
	var locked sync.WaitGroup
	locked.Add(2)
	meet := func(ctx context.Context, _ *client.Unit) error { locked.Done(); locked.Wait(); return ctx.Err() }
	orders, billing := on("orders", s.orders, change(1, -30)), on("billing", s.billing, change(1, 30))
	patient := inBackground(func() error { return s.Client.Atomic(t.Context(), inTurn(orders, meet, billing)) })
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	err := s.Client.Atomic(ctx, inTurn(billing, meet, orders))
	if !errors.Is(err, client.ErrAborted) || !strings.Contains(err.Error(), "timed out in orders while holding locks in billing") ||
		!strings.Contains(err.Error(), "opposite order") {
		t.Errorf("the first to time out heard %v", err)
	}
	must(t, await(t, patient))
	s.expect(t, "70", "130")
}
