package databases

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/sql/dburl"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// pooledShop is a shop whose nodes and applications reach orders through one PgBouncer, in one
// role. Only the test's own checks, on orders, go to the server itself.
type pooledShop struct {
	shop
	pooler *localdb.PgBouncer
	pooled dbtest.Database
	size   int
}

func newPooledShop(t *testing.T, nodes, size int) pooledShop {
	t.Helper()
	s := pooledShop{size: size, shop: shop{orders: dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), schema...),
		billing: dbtest.Create(t, dbtest.Shared(t, api.Database_mysql), schema...)}}
	rollBackLeftovers(t, s.orders)
	s.pooler = dbtest.PgBouncer(t, s.orders.Server, fmt.Sprint("default_pool_size=", size), "idle_transaction_timeout=5")
	s.pooled = s.orders
	s.pooled.URL = s.pooler.URL(s.orders.Name)
	db, err := dburl.Open(s.pooled.URL)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	s.pooled.DB, s.pool = db.DB, poolTo(t, s.pooled.URL+"&default_query_exec_mode=exec")
	s.Cluster = shop{orders: s.pooled, billing: s.billing}.startCluster(t, nodes)
	return s
}

const sessions = " FROM pg_stat_activity WHERE datname = current_database() AND "

func (s pooledShop) awaitValue(t *testing.T, query string, want any) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if got := s.orders.Value(t, query); got != fmt.Sprint(want) {
			return fmt.Errorf("%s: got %s, want %v", query, got, want)
		}
		return nil
	})
}

// poolerFindings is what the doctor says of the pooler.
func (s pooledShop) poolerFindings(t *testing.T) (text string, ok bool) {
	t.Helper()
	diagnosis, err := s.Client.Diagnose(t.Context())
	must(t, err)
	ok = true
	for _, finding := range diagnosis.GetFindings() {
		if finding.GetCheck() == "pooler" {
			text, ok = text+finding.GetDetail()+" "+finding.GetMend()+"\n", ok && finding.GetOk()
		}
	}
	return text, ok
}

func (s pooledShop) awaitReserves(t *testing.T, want int) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if text, ok := s.poolerFindings(t); !ok || strings.Count(text, "this node keeps") != want {
			return fmt.Errorf("the doctor says: %s", text)
		}
		return nil
	})
}

// fillPool has sessions with no time-out wait for account 1, in every server connection and in the
// pooler's queue. The function waits for their end.
func (s pooledShop) fillPool(t *testing.T) (wait func()) {
	t.Helper()
	var blocked sync.WaitGroup
	for range 3 * s.size {
		conn, err := pgconn.Connect(t.Context(), s.pooled.URL)
		must(t, err)
		blocked.Go(func() {
			ctx := clustertest.Context(t)
			if err := errors.Join(conn.Exec(ctx, change(1, 0)).Close(), conn.Close(ctx)); err != nil {
				t.Errorf("a blocked session ended with: %v", err)
			}
		})
	}
	t.Cleanup(blocked.Wait)
	const taken = 3 // by two reserves, and the branch that has the row
	s.awaitValue(t, fmt.Sprintf("SELECT count(*) >= %d"+sessions+"wait_event_type = 'Lock'", s.size-taken), true)
	return blocked.Wait
}

func TestBehindPgBouncer(t *testing.T) {
	s := newPooledShop(t, 3, 4)
	s.awaitReserves(t, 2)
	t.Run("applications", s.applications)
	t.Run("a relay", s.relay)
	t.Run("a pause and a reconnect", func(t *testing.T) {
		must(t, s.pooler.Command(clustertest.Context(t), "PAUSE"))
		must(t, s.pooler.Command(t.Context(), "RESUME"))
		s.awaitReserves(t, 2)
		must(t, s.pooler.Command(t.Context(), "RECONNECT"))
		must(t, s.pooler.Command(clustertest.Context(t), "WAIT_CLOSE"))
		s.awaitReserves(t, 2)
	})
	t.Run("the pool fills before the prepare", func(t *testing.T) {
		var wait func()
		must(t, s.Client.Atomic(t.Context(), inTurn(s.transfer(1), func(context.Context, *client.Unit) error {
			wait = s.fillPool(t)
			s.awaitValue(t, "SELECT count(*) > 0"+sessions+"wait_event_type = 'Lock' AND query_start < now() - interval '3 s'", true)
			return nil
		})))
		wait()
		s.expect(t, "70", "130")
	})
	for step, balances := range map[faults.Step][2]string{faults.AllPrepared: {"100", "100"}, faults.Decided: {"70", "130"}} {
		t.Run(fmt.Sprint("the application and the leader die at ", step), func(t *testing.T) {
			defer s.Revive(t)
			s.awaitReserves(t, 2)
			// The pool is full by the time of the prepare, so recovery cannot get in first.
			var wait func()
			strand(t, s.LeaderOf(t, "coordinator"), step, "",
				inTurn(s.transfer(1), func(context.Context, *client.Unit) error { wait = s.fillPool(t); return nil }))
			wait()
			s.expect(t, balances[0], balances[1])
		})
	}
}

func (s pooledShop) applications(t *testing.T) {
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			debit := onPool("orders", s.pool, "UPDATE accounts SET balance = balance - $1 WHERE id = 1", 5)
			if i%2 == 0 {
				debit = on("orders", s.pooled, change(1, -5))
			}
			if err := s.Client.Atomic(t.Context(), inTurn(debit, on("billing", s.billing, change(1, 5)))); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for _, statement := range []string{change(1, -500), change(1, -500), change(1, -1), change(1, -1), change(1, -1)} {
		output, _ := decree(t, s.Cluster, "txn", "--db", "orders="+s.pooled.URL, "sql orders "+statement, "add moved 1").CombinedOutput()
		if want := map[bool]string{true: "accounts_balance_check", false: "committed"}[strings.Contains(statement, "500")]; !strings.Contains(string(output), want) {
			t.Errorf("%s gave: %s", statement, output)
		}
	}
	s.expect(t, "57", "140")

	// Each new connection prepares the same statement, until two meet on a server connection.
	cached := poolTo(t, s.pooled.URL)
	var name string
	var err error
	for try := 0; try <= s.size && err == nil; try++ {
		name = fmt.Sprint("cached-", try)
		cached.Reset()
		_, err = s.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: name}, onPool("orders", cached, "SELECT $1::int", 1))
	}
	if !errors.Is(err, client.ErrUnknown) || !strings.Contains(err.Error(), "default_query_exec_mode=exec") {
		t.Errorf("a named statement gave %v", err)
	}
	s.expectFree(t, name, true)
}

func (s pooledShop) relay(t *testing.T) {
	s.orders.Run(t, outbox.Postgres.DDL()...)
	delivered := make(chan string, 100)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { delivered <- r.Header.Get("ce-type") }))
	defer hook.Close()
	must(t, s.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "r", Resource: "orders", Sink: hook.URL}))
	for _, kind := range []string{"placed", "paid"} {
		must(t, outbox.Postgres.Emit(t.Context(), s.pooled, &api.Event{Aggregatetype: "order", Aggregateid: "1", Type: kind, Payload: "{}"}))
		if got := await(t, delivered); got != kind {
			t.Errorf("the sink got %q, want %q", got, kind)
		}
		s.awaitValue(t, "SELECT count(*) FROM outbox", 0)
	}
}

func TestAPoolWithNoRoomIsRefusedUntilItHasSome(t *testing.T) {
	s := newPooledShop(t, 1, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	if err := s.Client.Atomic(ctx, s.transfer(1)); !errors.Is(err, client.ErrAborted) || !strings.Contains(err.Error(), "pool_size") {
		t.Errorf("got %v", err)
	}
	if text, ok := s.poolerFindings(t); ok || !strings.Contains(text, "pool_size") {
		t.Errorf("the doctor says: %s", text)
	}
	s.pooled.Run(t, change(2, 0)) // the node has left the one connection to others
	s.expect(t, "100", "100")

	must(t, s.pooler.Command(t.Context(), "SET default_pool_size = 3"))
	s.awaitReserves(t, 1)
	must(t, s.Client.Atomic(t.Context(), s.transfer(1)))
	s.expect(t, "70", "130")
}
