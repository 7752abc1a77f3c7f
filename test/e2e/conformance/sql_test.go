package conformance

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/test/rig/clustertest"
)

// transfer is that command's fields, for 30 through the plain drivers.
func (d *driver) transfer(t *testing.T, name string, id int64, key string) fields {
	t.Helper()
	return fields{"name": name, "via": d.vias(t)[0], "id": id, "amount": "30", "key": key}
}

func (d *driver) vias(t *testing.T) []string {
	t.Helper()
	r := d.do(t, "hello", nil).succeeds(t)
	r.check(t, len(r.Vias) > 0, "a via")
	return r.Vias
}

func (s suite) transfers(t *testing.T, d *driver) {
	for _, via := range d.vias(t) {
		t.Run(via, func(t *testing.T) { s.transfersVia(t, d, via) })
	}
}

func (s suite) transfersVia(t *testing.T, d *driver, via string) {
	const balance = big + 100
	id, key := s.account(t, balance), "moved/"+via
	transfer := func(name string, amount int64, flag string) reply {
		command := fields{"name": name, "via": via, "id": id, "amount": fmt.Sprint(amount), "key": key}
		if flag != "" {
			command[flag] = true
		}
		return d.do(t, "transfer", command)
	}
	transfer(via, 30, "fail").fails(t, "own")
	r := transfer("", 30, "swallow")
	r.check(t, r.is("aborted"), "an abort, though the function ignored the error")
	for _, amount := range []int64{balance + 1, -balance - 1} { // each database refuses one
		name := fmt.Sprint(via, amount)
		r = transfer(name, amount, "")
		r.check(t, r.is("aborted") && r.Ran, "an abort for the constraint")
		r = transfer(name, amount, "")
		r.check(t, r.is("aborted") && !r.Ran, "the same abort, with no run")
	}
	s.expectBalances(t, id, balance, balance)
	s.Expect(t, key, "")

	r = transfer(via, big, "").commits(t)
	r.check(t, r.Ran && !r.Replayed && r.Response == fmt.Sprint(id), "a run, under a name that the failure left free")
	r = transfer(via, big, "").commits(t)
	r.check(t, !r.Ran && r.Replayed && r.Response == fmt.Sprint(id), "a replay with the first response, and no run")
	s.expectBalances(t, id, 100, balance+big)

	// With neither a name nor a key, the commit takes another path.
	d.do(t, "transfer", fields{"via": via, "id": id, "amount": "30"}).commits(t)
	s.expectBalances(t, id, 70, balance+big+30)
	s.Expect(t, key, "1")
	s.awaitPrepared(t, 0)
}

func (s suite) sums(t *testing.T, d *driver) {
	d.form.need(t, "sum")
	id := s.account(t, big)
	const query = "SELECT sum(balance) FROM accounts"
	orders, ordersErr := strconv.ParseInt(s.orders.Value(t, query), 10, 64)
	billing, billingErr := strconv.ParseInt(s.billing.Value(t, query), 10, 64)
	must(t, errors.Join(ordersErr, billingErr))
	stop := meanwhile(t, func(ctx context.Context) error {
		return s.Client.Atomic(ctx, func(ctx context.Context, unit *client.Unit) error {
			unit.Apply(client.Add("sum", 1))
			from, fromErr := sqlbranch.Begin(unit, "orders", s.orders.DB)
			to, toErr := sqlbranch.Begin(unit, "billing", s.billing.DB)
			if err := errors.Join(fromErr, toErr); err != nil {
				return err
			}
			const change = "UPDATE accounts SET balance = balance + %d WHERE id = %d"
			return errors.Join(from.ExecRows(ctx, 1, fmt.Sprintf(change, -1, id)), to.ExecRows(ctx, 1, fmt.Sprintf(change, 1, id)))
		})
	})
	defer stop()
	seen := map[int64]bool{}
	clustertest.Eventually(t, func() error {
		r := d.do(t, "sum", fields{"key": "sum"}).succeeds(t)
		r.check(t, len(r.Reads) == 1, "one read")
		moved, _ := strconv.ParseInt(string(r.Reads[0].Value), 10, 64) // a missing key counts as 0
		r.check(t, r.Orders == fmt.Sprint(orders-moved) && r.Billing == fmt.Sprint(billing+moved), "%d and %d", orders-moved, billing+moved)
		if seen[moved] = true; len(seen) < 5 {
			return fmt.Errorf("the snapshots had only %d states", len(seen))
		}
		return nil
	})
}

// otherCluster has the refusals that need a cluster with other settings.
func (s suite) otherCluster(t *testing.T) {
	d := s.launch(t, s.form, s.form.endpoints(s.other.Nodes...)...)
	at := d.do(t, "snapshot", fields{}).succeeds(t).At
	id := s.account(t, 100)
	d.do(t, "transfer", d.transfer(t, "", id, "")).fails(t, "aborted", "wrong_resource")
	d.do(t, "transfer", d.transfer(t, s.form.name, id, "")).fails(t, "unknown", "wrong_resource")
	s.expectBalances(t, id, 100, 100)
	clustertest.Eventually(t, func() error {
		if _, err := s.other.Client.DoAt(t.Context(), at, client.Scan("")); !errors.Is(err, client.ErrSnapshotTooOld) {
			return errors.Join(err, errors.New("the snapshot lives on"))
		}
		return nil
	})
	d.do(t, "scan", fields{"prefix": "any", "at": at}).fails(t, "snapshot_too_old")
}
