package sagas

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestARestoredClusterGuessesNothing(t *testing.T) {
	clustertest.Parallel(t)
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), "CREATE TABLE trips (name text)")
	old := clustertest.Start(t, 1, "--resource", "trips="+db.URL)
	retried, cancelled, seats := startService(t), startService(t), startService(t)
	for name, s := range map[string]*service{"retried": retried, "cancelled": cancelled} {
		start(t, old, name, steps(s.step("first", "/200", "/200"), s.step("second", "/hold", "/200"), s.step("third", "/200", "/200")))
		s.expect(t, "action 01", "action 02")
	}
	start(t, old, "ended", steps(startService(t).step("only", "/200", "/200")))
	awaitState(t, old, "ended", "completed")
	tx, err := old.Client.Begin(t.Context(), client.BeginOptions{Name: "trip", Timeout: api.MaxTimeout})
	must(t, err)
	_, err = tx.Join(t.Context(), func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(client.Put("trip", "booked"))
		trips, err := sqlbranch.Begin(unit, "trips", db.DB)
		if err != nil {
			return err
		}
		return trips.ExecRows(ctx, 1, "INSERT INTO trips VALUES ('trip')")
	})
	must(t, err)
	_, err = tx.Try(t.Context(), seats.reservation("/200", "/200"))
	must(t, err)
	backup := old.Backup(t)
	localcluster.Kill(old.Nodes...)
	retried.fix()
	cancelled.fix()
	calls := func() []barrier.Call { return slices.Concat(retried.seen(), cancelled.seen(), seats.seen()) }
	before := len(calls())

	c := clustertest.New(t, 3, "--resource", "trips="+db.URL)
	printed := c.Restore(t, backup)
	for _, want := range []string{"leaves alone what is prepared in trips", "retry or cancel them: 2", seats.seen()[0].GID, seats.URL + "/204"} {
		if !strings.Contains(printed, want) {
			t.Errorf("the restore did not mention %q:\n%s", want, printed)
		}
	}
	// This outlasts recovery's grace and several sweeps.
	_, err = c.Client.RunSaga(t.Context(), "later", steps(client.Step{Name: "nap", Sleep: 3 * time.Second}))
	must(t, err)
	c.Settle(t)
	c.Expect(t, "trip", "")
	if result, _ := c.Client.Outcome(t.Context(), "trip"); result.Outcome != api.Outcome_unknown {
		t.Errorf("the name has the outcome %+v", result)
	}
	if after := calls(); len(after) != before {
		t.Errorf("the services were called: %v", after)
	}
	prepared, err := db.Prepared(t.Context())
	if must(t, err); len(prepared) != 1 {
		t.Fatalf("PostgreSQL has %v prepared", prepared)
	}
	db.Run(t, "ROLLBACK PREPARED '"+prepared[0]+"'")

	awaitState(t, c, "ended", "completed")
	awaitState(t, c, "retried", "stuck")
	_, err = c.Client.RetrySaga(t.Context(), "retried")
	must(t, err)
	awaitState(t, c, "retried", "completed")
	retried.expect(t, "action 01", "action 02", "action 03")
	// The old cluster may have got to the third step.
	_, err = c.Client.CancelSaga(t.Context(), "cancelled")
	must(t, err)
	awaitState(t, c, "cancelled", "compensated")
	cancelled.expect(t, "action 01", "action 02", "compensate 03", "compensate 02", "compensate 01")
}
