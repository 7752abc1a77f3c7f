package databases

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/pgxbranch"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/dbtest"
)

const sumQuery = "SELECT sum(balance) FROM accounts"

// totals reads what orders, billing and the key "fees" hold, in one snapshot.
func (s shop) totals(ctx context.Context, more ...client.Source) (all [3]int, _ error) {
	orders, billing := pgxbranch.NewSource("orders", s.pool), sqlbranch.NewSource("billing", s.billing.DB)
	err := s.Client.Snapshot(ctx, append(more, orders, billing), func(ctx context.Context, v *client.View) error {
		fees, err := v.Get("fees")
		all[2], _ = strconv.Atoi(fees.Value)
		return errors.Join(err, orders.In(v).QueryRow(ctx, sumQuery).Scan(&all[0]), billing.In(v).QueryRowContext(ctx, sumQuery).Scan(&all[1]))
	})
	return all, err
}

func TestSumsOverTwoDatabasesAndTheShardsHoldUnderTransfers(t *testing.T) {
	s := newShop(t, 3)
	var transfers atomic.Int64
	running, stop := context.WithCancel(t.Context())
	defer stop()
	var all errgroup.Group
	for id := range 2 {
		all.Go(func() error {
			for sign := 1; running.Err() == nil; sign = -sign {
				if err := s.Client.Atomic(t.Context(), s.both(func(ctx context.Context, unit *client.Unit, orders *pgxbranch.Tx, billing *sqlbranch.Tx) error {
					unit.Apply(client.Add("fees", int64(sign*(id+1))))
					return errors.Join(orders.ExecRows(ctx, 1, change(id+1, -30*sign)), billing.ExecRows(ctx, 1, change(id+1, (29-id)*sign)))
				})); err != nil {
					return err
				}
				transfers.Add(1)
			}
			return nil
		})
		all.Go(func() error {
			defer stop()
			for sums := 0; sums < 60 || transfers.Load() < 200 && running.Err() == nil; sums++ {
				if got, err := s.totals(clustertest.Context(t)); err != nil || got[0]+got[1]+got[2] != 400 {
					return fmt.Errorf("a snapshot has %v: %w", got, err)
				}
			}
			return nil
		})
	}
	must(t, all.Wait())
}

func TestASnapshotFinishesACommitWhoseOwnerIsSlow(t *testing.T) {
	s := newShop(t, 1)
	recovery, err := s.Nodes[0].Hold(t.Context(), faults.Recovering)
	must(t, err)
	defer recovery.Release()
	trap, err := s.Nodes[0].Hold(t.Context(), faults.Decided)
	must(t, err)
	done := inBackground(func() error { return s.Client.Atomic(t.Context(), s.transfer(1)) })
	await(t, trap.Reached)
	if got, err := s.totals(t.Context()); err != nil || got != [3]int{170, 230, 0} {
		t.Errorf("it has %v, %v", got, err)
	}
	trap.Release()
	must(t, await(t, done))
}

// stalling is a source whose first snapshot hangs in the middle of its hold.
type stalling struct {
	client.Source
	client.Conn
	meanwhile func()
}

func (s *stalling) Connect(ctx context.Context) (_ client.Conn, err error) {
	s.Conn, err = s.Source.Connect(ctx)
	return s, err
}

func (s *stalling) QueryRow(ctx context.Context, query string, into ...any) error {
	err := s.Conn.QueryRow(ctx, query, into...)
	s.meanwhile()
	s.meanwhile = func() {}
	return err
}

func TestCommitsPassAReaderThatHangsWhichThenStartsAgain(t *testing.T) {
	s := newShop(t, 1)
	orders := &stalling{Source: pgxbranch.NewSource("orders", s.pool), meanwhile: func() {
		if err := s.Client.Atomic(t.Context(), s.transfer(1, client.Put("fees", "1"))); err != nil {
			t.Errorf("a transfer beside it: %v", err)
		}
	}}
	must(t, s.Client.Snapshot(t.Context(), []client.Source{orders}, func(ctx context.Context, v *client.View) error {
		var total string
		fees, err := v.Get("fees")
		if err = errors.Join(err, v.Conn(orders).QueryRow(ctx, "SELECT sum(balance)::text FROM accounts", &total)); total != "170" || !fees.Found {
			t.Errorf("it has %s and %+v", total, fees)
		}
		return err
	}))
}

func TestASnapshotRefusesWhatItCannotVouchFor(t *testing.T) {
	spare := dbtest.Create(t, dbtest.Own(t, api.Database_postgres), schema...)
	s := newShop(t, 1, "--resource", "spare="+spare.URL)
	for _, c := range []struct {
		resource  string
		db        dbtest.Database
		statement string
		kind      error
		want      string
	}{
		{"orders", spare, "", client.ErrWrongState, "another database"},
		{"unknown", spare, "", client.ErrWrongResource, "knows no resource"},
		{"billing", s.orders, "", client.ErrWrongResource, "is that the database"},
		{"orders", s.orders, "COMMIT", nil, "has not lasted"},
		{"billing", s.billing, "COMMIT", nil, "has not lasted"},
		{"orders", s.orders, change(1, 1), nil, "read-only transaction"},
		{"billing", s.billing, change(1, 1), nil, "READ ONLY transaction"},
		{"billing", s.billing, "DROP TABLE accounts", nil, "READ ONLY transaction"},
	} {
		source := sqlbranch.NewSource(c.resource, c.db.DB)
		err := s.Client.Snapshot(t.Context(), []client.Source{source}, func(ctx context.Context, v *client.View) error {
			_, err := source.In(v).ExecContext(ctx, c.statement)
			return err
		})
		if err == nil || c.kind != nil && !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s, %q: got %v, want %q", c.resource, c.statement, err, c.want)
		}
	}
	s.expect(t, "100", "100")

	// Rows that are left open do not keep it from ending.
	var kept *client.View
	orders, billing := pgxbranch.NewSource("orders", s.pool), sqlbranch.NewSource("billing", s.billing.DB)
	must(t, s.Client.Snapshot(t.Context(), []client.Source{orders, billing}, func(ctx context.Context, v *client.View) error {
		kept = v
		_, err := orders.In(v).Query(ctx, "SELECT * FROM accounts")
		rows, rowsErr := billing.In(v).QueryContext(ctx, "SELECT * FROM accounts")
		return errors.Join(err, rowsErr, rows.Err())
	}))

	if orders.In(kept).QueryRow(t.Context(), sumQuery).Scan(new(int)) == nil || billing.In(kept).QueryRowContext(t.Context(), sumQuery).Scan(new(int)) == nil {
		t.Error("a query runs after its snapshot has ended")
	}

	// The database goes down when the reader has connected.
	dying := killing{sqlbranch.NewSource("spare", spare.DB), spare}
	if _, err := s.totals(t.Context(), dying); !errors.Is(err, client.ErrUnavailable) || !strings.Contains(err.Error(), "spare") {
		t.Errorf("with a database down it gives %v", err)
	}
	must(t, s.Client.Atomic(t.Context(), s.transfer(1)))
}

type killing struct {
	client.Source
	db dbtest.Database
}

func (k killing) Connect(ctx context.Context) (client.Conn, error) {
	conn, err := k.Source.Connect(ctx)
	return conn, errors.Join(err, k.db.Server.Kill())
}

func TestThePageOnSnapshotsOverHTTP(t *testing.T) {
	s := newShop(t, 1)
	requireTools(t)
	page, err := os.ReadFile("../../../docs/snapshots.md")
	must(t, err)
	must(t, s.Client.Atomic(t.Context(), s.transfer(1, client.Put("bob", "30"))))
	clustertest.Eventually(t, func() error { // a slow machine may break the hold
		output := s.shell(t, string(regexp.MustCompile("(?s)```bash\n(.*?)```").FindSubmatch(page)[1]))
		if output != "170\n30\n" {
			return fmt.Errorf("the page's commands printed:\n%s", output)
		}
		return nil
	})
}
