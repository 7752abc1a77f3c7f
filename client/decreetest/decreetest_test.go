package decreetest_test

import (
	"context"
	"os"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/decreetest"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestMain(m *testing.M) { os.Exit(dbtest.Main(m.Run)) }

func TestEachTestHasAClusterOfItsOwn(t *testing.T) {
	for _, name := range []string{"one", "other"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := decreetest.Start(t).Client.DoNamed(t.Context(), "same", client.CheckMissing("k"), client.Put("k", name))
			clustertest.Must(t, err)
		})
	}
}

func TestItCommitsInADatabaseAtOnce(t *testing.T) {
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), "CREATE TABLE orders (id INT)")
	c := decreetest.Start(t, "orders="+db.URL)
	clustertest.Must(t, c.Client.Atomic(t.Context(), func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(client.Put("order", "1"))
		tx, err := sqlbranch.Begin(unit, "orders", db.DB)
		if err != nil {
			return err
		}
		return tx.ExecRows(ctx, 1, "INSERT INTO orders VALUES (1)")
	}))
	if count := db.Value(t, "SELECT count(*) FROM orders"); count != "1" {
		t.Errorf("it has %s orders", count)
	}
}
