package failover

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

// The other database has had no heartbeat since, so the commit is still on record there.
func TestABranchIsShownAsHeldWhileAnotherDatabaseKeepsItsCommit(t *testing.T) {
	t.Parallel()
	other := dbtest.OwnPair(t, api.Database_postgres, localdb.Asynchronous)
	billing := other.Database(t, schema...)
	b := newBank(t, api.Database_postgres, localdb.Asynchronous, "--resource", "billing="+billing.URL)
	b.pastCommitPoint(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), requestTime)
		defer cancel()
		return b.Client.Atomic(ctx, func(ctx context.Context, unit *client.Unit) error {
			tx, err := sqlbranch.Begin(unit, "billing", billing.DB)
			if err != nil {
				return err
			}
			return errors.Join(tx.ExecRows(ctx, 1, "INSERT INTO debits VALUES ('both')"), debit(b.db, "both")(ctx, unit))
		})
	}, func() { b.cutOff(t) })
	time.Sleep(2 * time.Second) // for a listing without the branch, or the attempt's own record would stay
	must(t, other.Kill())
	b.age(t)
	b.pair.FailOver(t)
	var held *api.Transaction
	clustertest.Eventually(t, func() error {
		list, err := b.Client.Transactions(t.Context())
		if all := list.GetTransactions(); len(all) == 1 && all[0].GetState() == api.StateHeld {
			held = all[0]
		}
		return errors.Join(err, expect(held != nil, "the list is %v", list))
	})
	must(t, b.Client.FinishHeld(t.Context(), held.GetId(), true))
	if !b.debited(t, "both") {
		t.Error("the branch has not committed")
	}
}
