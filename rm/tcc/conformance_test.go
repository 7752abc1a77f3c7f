package tcc_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http/httptest"
	"os"
	"strconv"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/rmtest"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
	"github.com/decree/decree/test/rig/sagatest"
)

func TestMain(m *testing.M) { os.Exit(dbtest.Main(m.Run)) }

// The coordinator's log lists the reservations, so the whole suite applies.
func TestConformance(t *testing.T) {
	db := dbtest.Create(t, dbtest.Shared(t, api.Database_postgres),
		"CREATE TABLE counters AS SELECT id, 0 AS count, 0 AS held FROM generate_series(0, "+strconv.Itoa(rmtest.Counters)+") id")
	b := barrier.Postgres(db.DB)
	clustertest.Must(t, b.CreateTable(t.Context()))
	changes := map[api.CallOp]string{api.OpTry: "held = held + 1", api.OpConfirm: "held = held - 1, count = count + 1", api.OpCancel: "held = held - 1"}
	service := httptest.NewServer(b.Handle(func(ctx context.Context, tx *sql.Tx, call barrier.Call) ([]byte, error) {
		_, err := tx.ExecContext(ctx, "UPDATE counters SET "+changes[call.Op]+" WHERE id = $1", string(call.Payload))
		return nil, err
	}))
	defer service.Close()
	c := sagatest.Start(t)
	services := tcc.New(c.Router, c.Caller)
	rmtest.Run(t, rmtest.Subject{
		Participant: services,
		Prepare: func(ctx context.Context, branch fsm.BranchID, counter int) error {
			reservation, err := services.Reserve(&api.TryRequest{Try: service.URL, Confirm: service.URL, Cancel: service.URL, Payload: strconv.Itoa(counter)})
			if err != nil {
				return err
			}
			if refusal := reservation.Prepare(ctx, rm.PrepareOptions{Branch: branch}).Refusal; refusal != nil {
				return errors.New(refusal.GetReason())
			}
			return nil
		},
		Read: func(ctx context.Context, counter int) (count int, err error) {
			err = db.QueryRowContext(ctx, "SELECT count FROM counters WHERE id = $1", counter).Scan(&count)
			return count, err
		},
		Held: func(ctx context.Context, counter int) (held bool, err error) {
			err = db.QueryRowContext(ctx, "SELECT held <> 0 FROM counters WHERE id = $1", counter).Scan(&held)
			return held, err
		},
		Crash: c.Restart,
	})
}
