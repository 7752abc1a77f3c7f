package databases

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestACountOfNoRowsOnMySQLNamesClientFoundRows(t *testing.T) {
	clustertest.Parallel(t)
	s := newShop(t, 1)
	for name, c := range map[string]struct {
		work  work
		named bool
	}{
		"none in MySQL": {s.both(func(ctx context.Context, _ *client.Unit, _ *pgxbranch.Tx, billing *sqlbranch.Tx) error {
			return billing.ExecRows(ctx, 1, change(99, 1))
		}), true},
		"too many in MySQL": {s.both(func(ctx context.Context, _ *client.Unit, _ *pgxbranch.Tx, billing *sqlbranch.Tx) error {
			return billing.ExecRows(ctx, 0, change(1, 1))
		}), false},
		"none in PostgreSQL": {s.both(func(ctx context.Context, _ *client.Unit, orders *pgxbranch.Tx, _ *sqlbranch.Tx) error {
			return orders.ExecRows(ctx, 1, change(99, 1))
		}), false},
	} {
		result, err := s.Client.AtomicWith(t.Context(), client.AtomicOptions{}, c.work)
		if !errors.Is(err, client.ErrCheckFailed) || strings.Contains(fmt.Sprint(err), "clientFoundRows=true") != c.named {
			t.Errorf("%s: %v, %v", name, result, err)
		}
	}
}
