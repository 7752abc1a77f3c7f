package workload

import (
	"context"
	"errors"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/sqlbranch"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// snapshot reads one table in each store. It then reads the shards again, at the same timestamp.
func (b *sqlBank) snapshot(ctx context.Context, w *Worker, via, query string, above int64) {
	var sources []client.Source
	for i, db := range b.databases {
		sources = append(sources, sqlbranch.NewSource(stores[i], db.DB))
	}
	steps := func(store string, rows []history.Step) []history.Step {
		if via != viaLedgers {
			return rows
		}
		ledger := history.Step{Do: history.ReadList, Key: store + "/ledger", Value: above}
		for _, row := range rows {
			ledger.List = append(ledger.List, row.Value)
		}
		return []history.Step{ledger}
	}
	var inSQL []history.Step
	read := func(op *history.Op, v *client.View) error {
		scan := client.Scan("shards/account/")
		if via == viaLedgers {
			scan = client.ScanPage("shards/ledger/", ledgerKey(above), 0)
		}
		page, err := v.Do(scan)
		rows, garbled := readSteps(page.Reads)
		op.At, op.Steps = v.At(), append(steps("shards", rows), inSQL...)
		return errors.Join(err, garbled)
	}
	var first history.Op
	err := w.Record(ctx, history.Op{Via: via}, func(ctx context.Context, op *history.Op) error {
		op.Snapshot = &history.Snapshot{Asked: op.Invoked}
		defer func() { first = *op }()
		return excused(w.Client.Snapshot(ctx, sources, func(ctx context.Context, v *client.View) error {
			op.Snapshot.Given = time.Since(w.Zero)
			for i, db := range b.databases {
				rows, err := pairs(ctx, sqlbranch.NewSource(stores[i], db.DB).In(v), stores[i], query)
				if inSQL = append(inSQL, steps(stores[i], rows)...); err != nil {
					return err
				}
			}
			return read(op, v)
		}))
	})
	if err == nil {
		b.transfer(ctx, w)
		_ = w.Record(ctx, history.Op{Via: via, Snapshot: first.Snapshot}, func(ctx context.Context, op *history.Op) error {
			return w.Client.ViewAt(ctx, first.At, func(v *client.View) error { return read(op, v) })
		})
	}
}

// pairs reads rows of an id and a number.
func pairs(ctx context.Context, db sqlbranch.Reader, store, query string) (steps []history.Step, _ error) {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id int
		var value int64
		if err := rows.Scan(&id, &value); err != nil {
			return nil, err
		}
		steps = append(steps, history.Step{Do: history.Read, Key: storeAccount(store, id), Value: value})
	}
	return steps, rows.Err()
}
