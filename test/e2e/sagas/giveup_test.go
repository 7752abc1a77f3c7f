package sagas

import (
	"context"
	"errors"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestGivingUpANameFreesEveryKindOfBranch(t *testing.T) {
	clustertest.Parallel(t)
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres), "CREATE TABLE seats (taken int)", "INSERT INTO seats VALUES (0)")
	c, s := clustertest.Start(t, 1, "--resource", "seats="+db.URL), startService(t)
	tx, err := c.Client.Begin(t.Context(), client.BeginOptions{Name: "trip", Timeout: api.MaxTimeout})
	must(t, err)
	_, err = tx.Join(t.Context(), func(ctx context.Context, unit *client.Unit) error {
		unit.Apply(client.Put("trip", "booked"))
		seats, err := sqlbranch.Begin(unit, "seats", db.DB)
		if err != nil {
			return err
		}
		return seats.ExecRows(ctx, 1, "UPDATE seats SET taken = 1")
	})
	must(t, err)
	_, err = tx.Try(t.Context(), s.reservation("/200", "/200"))
	must(t, err)

	if _, err := c.Client.GiveUp(t.Context(), "trip", "too late"); !errors.Is(err, client.ErrAborted) {
		t.Fatalf("GiveUp gave %v", err)
	}
	s.expect(t, "try", "cancel")
	c.Settle(t)
	c.Expect(t, "trip", "")
	if taken := db.Value(t, "SELECT taken FROM seats FOR UPDATE NOWAIT"); taken != "0" {
		t.Errorf("%s seats are taken", taken)
	}
}
