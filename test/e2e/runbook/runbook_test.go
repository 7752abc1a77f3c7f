package runbook

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/internal/transport/security"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestRunbook(t *testing.T) {
	pair := dbtest.OwnPair(t, api.Database_postgres, localdb.Synchronous)
	db := pair.Database(t, "CREATE TABLE orders (id int)")
	// By name, since the page rewrites the first host's address throughout the settings.
	hosts := strings.Replace(db.URL, pair.Address, strings.ReplaceAll(pair.Primary().Address+","+pair.Standby().Address, "127.0.0.1", "localhost"), 1)
	p := &page{newSite(t, `quota = "1MiB"`, `resource = ["orders=`+hosts+`"]`), strings.Split(read(t, "../../../docs/runbook.md"), "\n## ")[1:]}
	p.next(t, "Three hosts with TLS", `^n3 .* active `, `^committed`)
	p.next(t, "More nodes, or fewer", `^n4 .* active .*shard-`, `^n4 is out`)

	p.run(t, "ssh n2 'systemctl kill decree && rm /var/lib/decree/groups/shard-0/log.db'")
	p.next(t, "A dead disk", `^n2 is invited`, `^n2 .* active .*shard-0`)

	c := p.connect(t)
	open, err := c.Begin(t.Context(), client.BeginOptions{Timeout: api.MaxTimeout})
	must(t, err)
	_, err = open.Prepare(t.Context(), client.Put("alice", "0"))
	must(t, err)
	p.next(t, "A transaction in doubt", `open .*shard-0 +its owner`, `^aborted: an operator aborted it`)

	stageHeuristic(t, c, db)
	p.next(t, "A heuristic outcome", `^heuristic: .* aborted, but its branch in orders was committed by hand`)
	if output := p.run(t, "decree txns"); strings.Contains(output, "heuristic") {
		t.Errorf("it is still listed: %s", output)
	}

	underWay := prepareOrder(t, c, db)
	p.run(t, fmt.Sprintf("mkdir hosts/db{1,2}; echo '%s' > hosts/db1/postgres; echo '%s' > hosts/db2/postgres",
		pair.Primary().URL(db.Name), pair.Standby().URL(db.Name)))
	p.next(t, "A database's switch-over", `synchronous to standby`, `no standby is connected`)
	_, err = underWay.Commit(t.Context())
	must(t, err)
	clustertest.Eventually(t, func() error {
		if orders := p.run(t, `psql -XAt -c 'SELECT count(*) FROM orders' "$(cat hosts/db2/postgres)"`); orders != "2\n" {
			return fmt.Errorf("the new primary has %q orders", orders)
		}
		return nil
	})

	stageStuckSaga(t, c)
	p.next(t, "A stuck saga", `^order-17 +stuck`, `503`, `completed`)
	p.next(t, "Backups", `^monday.backup: .* checksum [0-9a-f]{64}`, `^monday.backup is sound`)
	p.run(t, "if decree backup decree.toml; then exit 1; fi; grep -q peers decree.toml")

	p.run(t, "decree put alice 5; for host in n2 n3; do ssh $host 'systemctl kill decree && rm -r /var/lib/decree/*'; done")
	p.next(t, "A lost majority", `no leader for coordinator`, `^100$`)

	c = p.connect(t)
	fill := func(n int) error {
		_, err := c.Do(t.Context(), client.Put(fmt.Sprint("{scratch/1}", n), strings.Repeat("x", 400<<10)))
		return err
	}
	if err := errors.Join(fill(1), fill(2), fill(3)); !errors.Is(err, client.ErrFull) {
		t.Fatalf("filling a shard gave %v", err)
	}
	p.next(t, "A full cluster", `8\d\d KiB of 1.0 MiB`, `^committed`, `8\d\d KiB of 4.0 GiB`)
	must(t, fill(3))

	traffic := load.Start(t.Context(), 4, func(ctx context.Context, _ *rand.Rand) error {
		_, err := c.Do(ctx, client.Add("left", 1), client.Add("right", 1))
		return err
	})
	meter := traffic.Reset()
	p.next(t, "An upgrade", `^n3 .* active `)
	if result := meter.Read(); result.Failed > 0 || result.PerSecond() == 0 {
		t.Errorf("during the upgrade: %+v", result)
	}
	traffic.Stop()

	p.next(t, "Sizing", `p99`)
	if len(p.sections) > 0 {
		t.Errorf("not run: %.40q", p.sections)
	}
}

func (s *site) connect(t *testing.T) *client.Client {
	t.Helper()
	access, err := localcluster.OpenAccess(security.Set(s.dir + "/certs"))
	must(t, err)
	config := access.Config(strings.Split(strings.TrimSpace(s.run(t, "echo $DECREE_ENDPOINTS")), ",")...)
	config.Token, config.Timeout = access.Token(security.Write), clustertest.Patience
	c, err := client.New(config)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func prepareOrder(t *testing.T, c *client.Client, db dbtest.Database) *client.Transaction {
	t.Helper()
	tx, err := c.Begin(t.Context(), client.BeginOptions{Timeout: api.MaxTimeout})
	must(t, err)
	_, err = tx.Join(t.Context(), func(ctx context.Context, unit *client.Unit) error {
		orders, err := sqlbranch.Begin(unit, "orders", db.DB)
		if err != nil {
			return err
		}
		return orders.ExecRows(ctx, 1, "INSERT INTO orders VALUES (17)")
	})
	must(t, err)
	return tx
}

func stageHeuristic(t *testing.T, c *client.Client, db dbtest.Database) {
	t.Helper()
	tx := prepareOrder(t, c, db)
	prepared, err := db.Prepared(t.Context())
	must(t, err)
	db.Run(t, "COMMIT PREPARED '"+prepared[0]+"'")
	must(t, tx.Abort(t.Context()))
	clustertest.Eventually(t, func() error {
		if list, err := c.Transactions(t.Context()); len(list.GetHeuristics()) == 0 {
			return errors.Join(err, errors.New("no heuristic outcome is listed"))
		}
		return nil
	})
}

func stageStuckSaga(t *testing.T, c *client.Client) {
	t.Helper()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	t.Cleanup(service.Close)
	_, err := c.StartSaga(t.Context(), "order-17", client.SagaText(
		fmt.Sprintf(`{"retry": {"stuck_after": 1}, "steps": [{"name": "charge", "action": %q, "compensate": %[1]q}]}`, service.URL)))
	must(t, err)
	clustertest.Eventually(t, func() error {
		if saga, err := c.GetSaga(t.Context(), "order-17"); saga.GetState() != "stuck" {
			return errors.Join(err, fmt.Errorf("the saga is %v", saga))
		}
		return nil
	})
}
