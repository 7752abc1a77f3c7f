package compat

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

func TestStoredTablesGoOn(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		t.Helper()
		dbtest.Each(t, func(t *testing.T, kind api.Database) {
			script, err := os.ReadFile(filepath.Join(dir, kind.String()+".sql"))
			must(t, err)
			db := dbtest.Create(t, dbtest.Shared(t, kind), strings.Split(strings.TrimSuffix(string(script), ";\n"), ";\n")...)
			b, events := barrier.Postgres(db.DB), outbox.Postgres
			if kind == api.Database_mysql {
				b, events = barrier.MySQL(db.DB), outbox.MySQL
			}
			must(t, b.CreateTable(t.Context()))
			checkBarrier(t, b)

			service, c := startService(t), clustertest.Start(t, 1, "--resource", "shop="+db.URL)
			must(t, events.Emit(t.Context(), db, &api.Event{Aggregatetype: "order", Aggregateid: "17", Type: "paid", Payload: `"paid"`}))
			must(t, c.Client.AddRelay(t.Context(), &api.AddRelayRequest{Name: "shop", Resource: "shop", Sink: serviceURL + "/events"}))
			service.await(t, `/events "placed"`, `/events "paid"`)
		})
	})
}

func checkBarrier(t *testing.T, b *barrier.Barrier) {
	t.Helper()
	// Each row's gid is its state.
	for _, c := range []struct {
		gid  string
		op   api.CallOp
		want string
	}{
		{"done", api.OpAction, "first <nil>"},
		{"done", api.OpCompensate, "ran <nil>"},
		{"refused", api.OpAction, " first"},
		{"undone", api.OpAction, " it came after its cancel or compensation"},
		{"undone", api.OpCompensate, "second <nil>"},
		{"reserved", api.OpConfirm, "ran <nil>"},
		{"confirmed", api.OpConfirm, "second <nil>"},
	} {
		result, err := b.Do(t.Context(), barrier.Call{GID: c.gid, Branch: "01", Op: c.op},
			func(context.Context, *sql.Tx, barrier.Call) ([]byte, error) { return []byte("ran"), nil })
		if got := fmt.Sprintf("%s %v", result, err); got != c.want {
			t.Errorf("%s on a row that is %s: %q, want %q", c.op, c.gid, got, c.want)
		}
	}
	must(t, b.Inbox("billing").Do(t.Context(), &api.Event{Id: "handled"}, func(context.Context, *sql.Tx, *api.Event) error {
		return errors.New("an event on record was handled again")
	}))
}
