package monitoring

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// strand kills the only node once it has committed a row and a key, and before it tells anyone.
func strand(t *testing.T, c clustertest.Cluster, orders dbtest.Database, name string) {
	t.Helper()
	_, err := c.Nodes[0].CrashAt(t.Context(), faults.Decided)
	must(t, err)
	ctx, cancel := context.WithCancel(clustertest.Context(t))
	defer cancel()
	go func() { <-c.Nodes[0].Exited(); cancel() }()
	result, err := c.Client.AtomicWith(ctx, client.AtomicOptions{Name: name}, placeOrder(orders))
	if !errors.Is(err, client.ErrUnknown) {
		t.Fatalf("it ended as %v: %v", result, err)
	}
}

func TestAHeuristicOutcomeAndALostDatabaseShow(t *testing.T) {
	t.Parallel()
	dbtest.Require(t, api.Database_postgres)
	b, server := startBrowser(t), dbtest.Own(t, api.Database_postgres)
	orders := dbtest.Create(t, server, "CREATE TABLE orders (id int)")
	c := clustertest.Start(t, 1, "--resource", "orders="+orders.URL)
	const up, inDoubt = `decree_resource_up{resource="orders"}`, `decree_in_doubt_branches{participant="orders"}`
	expectMetrics(t, c.Nodes[0], samples{up: 1, inDoubt: 0, "decree_heuristics": 0})

	strand(t, c, orders, "order-9")
	orders.Run(t, fmt.Sprintf("ROLLBACK PREPARED '%s'", orders.Value(t, "SELECT gid FROM pg_prepared_xacts")))
	c.Revive(t)
	expectMetrics(t, c.Nodes[0], samples{"decree_heuristics": 1, `decree_recovered_branches_total{outcome="committed",participant="shard-0"}`: 1})
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#doubt", "Split: .* order-9 orders committed finished by hand")
	b.expect("#resources", "orders postgres reachable 0")

	must(t, server.Kill())
	expectMetrics(t, c.Nodes[0], samples{up: 0, inDoubt: absent})
	b.expect("#verdict .bad", "1 heuristic outcome to fix. orders does not answer, so nothing can commit in it")
	b.expect("#resources", "orders postgres unreachable")
	b.expect("#doubt", "The part of orders is missing")
	b.photograph("heuristic")
}

func TestWhatAFailOverHasLostOrBroughtBackShows(t *testing.T) {
	t.Parallel()
	dbtest.Require(t, api.Database_postgres)
	b, pair := startBrowser(t), dbtest.OwnPair(t, api.Database_postgres, localdb.Asynchronous)
	orders := pair.Database(t, "CREATE TABLE orders (id int)")
	c := clustertest.Start(t, 1, "--resource", "orders="+orders.URL, "--failover-window", "1s")
	const lost, held = `decree_lost_branches{resource="orders"}`, `decree_held_branches{resource="orders"}`
	expectMetrics(t, c.Nodes[0], samples{lost: 0, held: 0})

	// The standby gets the first order's prepare, and nothing more. By the fail-over, its commit is forgotten.
	trap, err := c.Nodes[0].Hold(t.Context(), faults.Decided)
	must(t, err)
	brief, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	first := make(chan error, 1)
	go func() { first <- c.Client.Atomic(brief, placeOrder(orders)) }()
	<-trap.Reached
	pair.Do(t, pair.CatchUp)
	pair.Silence()
	list, err := c.Client.Transactions(t.Context())
	trap.Release()
	must(t, errors.Join(err, <-first))
	clustertest.Eventually(t, func() error {
		if _, answer := get(t, c.Nodes[0], "/v1/outcome?transaction="+list.GetTransactions()[0].GetId()); !strings.Contains(answer, `"unknown"`) {
			return fmt.Errorf("it is still on record: %s", answer)
		}
		return nil
	})
	_, err = c.Client.AtomicWith(t.Context(), client.AtomicOptions{Name: "order-9"}, placeOrder(orders))
	must(t, err)
	pair.FailOver(t)

	expectMetrics(t, c.Nodes[0], samples{lost: 1, held: 1, "decree_heuristics": 1})
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#doubt", "held .* an operator .* order-9 orders committed lost in a fail-over")
	b.expect("#verdict", "1 heuristic outcome to fix. A branch is held")
	b.photograph("failover")
}

func placeOrder(orders dbtest.Database) func(context.Context, *client.Unit) error {
	return func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(client.Put("alice", "1"))
		tx, err := sqlbranch.Begin(unit, "orders", orders.DB)
		if err == nil {
			_, err = tx.ExecContext(ctx, "INSERT INTO orders VALUES (1)")
		}
		return err
	}
}
