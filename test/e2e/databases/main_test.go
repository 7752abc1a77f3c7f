package databases

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) {
	os.Exit(dbtest.Main(m.Run))
}

var must = clustertest.Must

var schema = []string{
	"CREATE TABLE accounts (id INT PRIMARY KEY, balance INT NOT NULL CHECK (balance >= 0))",
	"INSERT INTO accounts VALUES (1, 100), (2, 100)",
}

// shop is a cluster that knows orders, in PostgreSQL, and billing, in MariaDB or MySQL.
type shop struct {
	clustertest.Cluster
	orders, billing dbtest.Database
	pool            *pgxpool.Pool // to orders
}

func newShop(t *testing.T, nodes int, args ...string) shop {
	t.Helper()
	s := shop{orders: dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), schema...),
		billing: dbtest.Create(t, dbtest.Shared(t, api.Database_mysql), schema...)}
	var err error
	s.pool, err = pgxpool.New(t.Context(), s.orders.URL)
	must(t, err)
	t.Cleanup(s.pool.Close)
	s.Cluster = s.startCluster(t, nodes, args...)
	return s
}

func (s shop) startCluster(t *testing.T, nodes int, args ...string) clustertest.Cluster {
	t.Helper()
	return clustertest.Start(t, nodes, append(args, "--resource", "orders="+s.orders.URL, "--resource", "billing="+s.billing.URL)...)
}

func change(id, by int) string {
	return fmt.Sprintf("UPDATE accounts SET balance = balance + %d WHERE id = %d", by, id)
}

type work = func(context.Context, *client.Unit) error

// both is work that has a branch in each database.
func (s shop) both(fn func(ctx context.Context, unit *client.Unit, orders *pgxbranch.Tx, billing *sqlbranch.Tx) error) work {
	return func(ctx context.Context, unit *client.Unit) error {
		orders, err := pgxbranch.Begin(unit, "orders", s.pool)
		if err != nil {
			return err
		}
		billing, err := sqlbranch.Begin(unit, "billing", s.billing.DB)
		if err != nil {
			return err
		}
		return fn(ctx, unit, orders, billing)
	}
}

// transfer moves 30 from an account in orders to the same in billing.
func (s shop) transfer(id int, ops ...client.Op) work {
	return s.both(func(ctx context.Context, unit *client.Unit, orders *pgxbranch.Tx, billing *sqlbranch.Tx) error {
		unit.Apply(ops...)
		return errors.Join(orders.ExecRows(ctx, 1, change(id, -30)), billing.ExecRows(ctx, 1, change(id, 30)))
	})
}

func on(resource string, db dbtest.Database, statements ...string) work {
	return func(ctx context.Context, unit *client.Unit) error {
		tx, err := sqlbranch.Begin(unit, resource, db.DB)
		for _, statement := range statements {
			if err == nil {
				_, err = tx.ExecContext(ctx, statement)
			}
		}
		return err
	}
}

func inTurn(parts ...work) work {
	return func(ctx context.Context, unit *client.Unit) error {
		for _, part := range parts {
			if err := part(ctx, unit); err != nil {
				return err
			}
		}
		return nil
	}
}

// prepared lists the branches in both servers whose ids hold a text.
func (s shop) prepared(ctx context.Context, text string) ([]string, error) {
	first, firstErr := s.orders.Prepared(ctx)
	second, secondErr := s.billing.Prepared(ctx)
	return slices.DeleteFunc(append(first, second...), func(id string) bool { return !strings.Contains(id, text) }), errors.Join(firstErr, secondErr)
}

func (s shop) awaitPrepared(t *testing.T, text string, want int) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		ids, err := s.prepared(t.Context(), text)
		if len(ids) != want {
			return fmt.Errorf("prepared: %v, want %d", ids, want)
		}
		return err
	})
}

// expect waits until nothing is prepared, checks account 1 on both sides, and sets it back.
func (s shop) expect(t *testing.T, orders, billing string) {
	t.Helper()
	s.awaitPrepared(t, "", 0)
	s.expectBalances(t, 1, orders, billing)
	for _, db := range []dbtest.Database{s.orders, s.billing} {
		db.Run(t, "UPDATE accounts SET balance = 100")
	}
}

func (s shop) expectBalances(t *testing.T, id int, orders, billing string) {
	t.Helper()
	query := fmt.Sprintf("SELECT balance FROM accounts WHERE id = %d FOR UPDATE", id)
	if first, second := s.orders.Value(t, query), s.billing.Value(t, query); first != orders || second != billing {
		t.Errorf("the balances are %s and %s, want %s and %s", first, second, orders, billing)
	}
}

func await[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-clustertest.Context(t).Done():
		t.Fatal("gave up waiting")
	}
	return value
}

func inBackground(do func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	return done
}
