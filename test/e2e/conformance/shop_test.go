package conformance

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

const serviceKey = "the key of the conformance suite's services"

// big is the first number that a float64 cannot hold.
const big int64 = 1<<53 + 1

var must = clustertest.Must

// shop is a cluster with its two databases. Cases share one, and keep to accounts and keys of their own.
type shop struct {
	clustertest.Cluster
	orders, billing dbtest.Database
	id              string // the cluster's
	accounts        atomic.Int64
	ports           sync.Mutex // guards FreeAddress
}

func newShop(t *testing.T, nodes int) *shop {
	t.Helper()
	return openShop(t, nodes, dbtest.Create(t, dbtest.Shared(t, api.Database_postgres)), dbtest.Create(t, dbtest.Shared(t, api.Database_mysql)))
}

// openShop takes two empty databases.
func openShop(t *testing.T, nodes int, orders, billing dbtest.Database) *shop {
	t.Helper()
	const accounts = "CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL CHECK (balance >= 0))"
	s := &shop{orders: orders, billing: billing}
	orders.Run(t, append(outbox.Postgres.DDL(), accounts)...)
	billing.Run(t, append(outbox.MySQL.DDL(), accounts)...)
	// A case can stall the prepare of an account's transfer, with the advisory lock of its id.
	s.orders.Run(t, "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(NEW.id); RETURN NULL; END'",
		"CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON accounts INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION gate()")
	keyFile := filepath.Join(t.TempDir(), "key")
	must(t, errors.Join(barrier.Postgres(s.orders.DB).CreateTable(t.Context()), barrier.MySQL(s.billing.DB).CreateTable(t.Context()),
		os.WriteFile(keyFile, []byte(serviceKey), 0o600)))
	s.Cluster = clustertest.Start(t, nodes, "--service-key-file", keyFile, "--resource", "orders="+s.orders.URL, "--resource", "billing="+s.billing.URL)
	response, err := s.Web().Get(s.Nodes[0].URL("/v1/clock"))
	must(t, err)
	defer response.Body.Close()
	var clock struct{ Cluster string }
	must(t, json.NewDecoder(response.Body).Decode(&clock))
	s.id = clock.Cluster
	return s
}

// account opens one with the same balance in both databases.
func (s *shop) account(t *testing.T, balance int64) int64 {
	t.Helper()
	id := s.accounts.Add(1)
	insert := fmt.Sprintf("INSERT INTO accounts VALUES (%d, %d)", id, balance)
	s.orders.Run(t, insert)
	s.billing.Run(t, insert)
	return id
}

// expectBalances waits for the rows' locks, and so for any branch that has written them.
func (s *shop) expectBalances(t *testing.T, id, orders, billing int64) {
	t.Helper()
	query := fmt.Sprintf("SELECT balance FROM accounts WHERE id = %d FOR UPDATE", id)
	if first, second := s.orders.Value(t, query), s.billing.Value(t, query); first != fmt.Sprint(orders) || second != fmt.Sprint(billing) {
		t.Fatalf("the balances are %s and %s, want %d and %d", first, second, orders, billing)
	}
}

// awaitPrepared waits until the databases have so many of this cluster's branches.
func (s *shop) awaitPrepared(t *testing.T, want int) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		first, firstErr := s.orders.Prepared(t.Context())
		second, secondErr := s.billing.Prepared(t.Context())
		ids := slices.DeleteFunc(append(first, second...), func(id string) bool { return !strings.Contains(id, s.id) })
		if len(ids) != want {
			return fmt.Errorf("prepared: %v, want %d", ids, want)
		}
		return errors.Join(firstErr, secondErr)
	})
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
