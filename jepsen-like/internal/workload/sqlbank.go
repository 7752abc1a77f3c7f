package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

const storeAccounts = 64

// A transfer moves money between two or three of the stores, and leaves its
// number in the ledger of each. Snapshots read all the accounts, or the end of each ledger.
var sqlBankWorkload = Workload{
	Name: "sql-bank",
	Open: openSQLBank,
	Check: func(ops []history.Op) []checker.Anomaly {
		money := slices.DeleteFunc(slices.Clone(ops), func(op history.Op) bool { return op.Via == viaLedgers })
		return slices.Concat(checker.Bank(money, len(stores)*storeAccounts, openingBalance), checker.Ledgers(ops), checker.Snapshots(ops, openingBalance))
	},
}

// The same, with applications on the Java SDK. The snapshots are still Go's.
var javaBankWorkload = Workload{Name: "sql-bank-java", Open: openJavaBank, Check: sqlBankWorkload.Check, Needs: localsdk.Java.Check}

const viaLedgers = "ledgers"

type sqlBank struct{ backend }

func openSQLBank(ctx context.Context, faults []string, _ *Recorder) (*Instance, error) {
	return (&sqlBank{}).openBank(ctx, faults)
}

func openJavaBank(ctx context.Context, faults []string, _ *Recorder) (*Instance, error) {
	programs, err := remote.BuildJava(ctx)
	if err != nil {
		return nil, err
	}
	b := &sqlBank{}
	instance, err := b.openBank(ctx, faults)
	for i := range b.applications {
		program := programs[i%len(programs)]
		program.Databases, b.applications[i].java = b.urls, &program
	}
	return instance, err
}

func (b *sqlBank) openBank(ctx context.Context, faults []string) (*Instance, error) {
	b.onlyBranches = true
	instance := &Instance{Launch: b.startApplications, Setup: b.setUp, Step: b.step, Settled: b.settled, Close: b.close,
		LastReads: func() []Task { return []Task{b.readBalances, b.readLedgers, noHeuristics} }}
	schema := []string{"CREATE TABLE accounts (id INT PRIMARY KEY, balance INT)", "CREATE TABLE ledger (id INT PRIMARY KEY)"}
	for id := range storeAccounts {
		schema = append(schema, fmt.Sprintf("INSERT INTO accounts VALUES (%d, %d)", id, openingBalance))
	}
	return instance, b.open(ctx, instance, faults, func(api.Database) []string { return schema })
}

func storeAccount(store string, id int) string { return fmt.Sprintf("%s/account/%d", store, id) }

func (b *sqlBank) setUp(ctx context.Context, w *Worker) error {
	var ops []client.Op
	for id := range storeAccounts {
		ops = append(ops, client.Put(storeAccount("shards", id), format(openingBalance)))
	}
	_, err := w.Client.Do(ctx, ops...)
	return errors.Join(err, shortenRetention(ctx, w))
}

func (b *sqlBank) step(ctx context.Context, w *Worker) {
	switch w.Random.IntN(40) {
	case 0:
		b.snapshot(ctx, w, "audit", "SELECT id, balance FROM accounts", 0)
	case 1:
		const tail = 300
		above := max(0, w.Unique()-tail)
		b.snapshot(ctx, w, viaLedgers, fmt.Sprintf("SELECT id, id FROM ledger WHERE id > %d ORDER BY id", above), above)
	default:
		b.transfer(ctx, w)
	}
}

func ledgerKey(number int64) string { return fmt.Sprintf("shards/ledger/%09d", number) }

func (b *sqlBank) transfer(ctx context.Context, w *Worker) {
	first, second := 1+w.Random.Int64N(largestAmount), w.Random.Int64N(2)*w.Random.Int64N(largestAmount)
	amounts := []int64{first, second, -first - second}
	w.Random.Shuffle(len(amounts), func(i, j int) { amounts[i], amounts[j] = amounts[j], amounts[i] })
	number, request := w.Unique(), remote.Request{Name: w.sometimesName(), Databases: b.urls}
	op := history.Op{Via: "atomic", Name: request.Name}
	for i, store := range stores {
		id, amount := w.Random.IntN(storeAccounts), amounts[i]
		switch {
		case amount == 0:
			continue
		case i < len(b.databases):
			request.Statements = append(request.Statements,
				remote.Statement{Resource: store, Text: fmt.Sprintf("UPDATE accounts SET balance = balance + %d WHERE id = %d AND balance + %[1]d >= 0", amount, id)},
				remote.Statement{Resource: store, Text: fmt.Sprintf("INSERT INTO ledger VALUES (%d)", number)})
		default:
			request.Changes = []remote.Change{{Key: storeAccount(store, id), Add: amount}, {Key: ledgerKey(number), Put: format(number)}}
		}
		op.Steps = append(op.Steps, history.Step{Do: history.Add, Key: storeAccount(store, id), Value: amount},
			history.Step{Do: history.Append, Key: store + "/ledger", Value: number})
	}
	app, commit := &b.applications[w.Process%applications], (*remote.Process).Atomic
	if w.Random.IntN(4) == 0 {
		op.Via, commit = "span", (*remote.Process).Spanning
	}
	app.busy.Add(1)
	defer app.busy.Add(-1)
	_ = w.Record(ctx, op, func(ctx context.Context, _ *history.Op) error { return commit(app.process.Load(), ctx, request) })
}

// column locks what it reads, and so fails if any transaction has kept a lock unseen.
func column(ctx context.Context, db localdb.Database, name, table string) (values []int64, _ error) {
	rows, err := db.QueryContext(ctx, fmt.Sprintf("SELECT %s FROM %s ORDER BY id FOR UPDATE NOWAIT", name, table))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		values = append(values, 0)
		if err := rows.Scan(&values[len(values)-1]); err != nil {
			return nil, err
		}
	}
	return values, rows.Err()
}

func (b *sqlBank) readBalances(ctx context.Context, w *Worker) error {
	return w.Record(ctx, history.Op{Via: "audit"}, func(ctx context.Context, op *history.Op) (err error) {
		op.Steps, _, err = scanNumbers(w.Client.Scan(ctx, "shards/account/"))
		for i, db := range b.databases {
			balances, queryErr := column(ctx, db, "balance", "accounts")
			for id, balance := range balances {
				op.Steps = append(op.Steps, history.Step{Do: history.Read, Key: storeAccount(stores[i], id), Value: balance})
			}
			err = errors.Join(err, queryErr)
		}
		return err
	})
}

func (b *sqlBank) readLedgers(ctx context.Context, w *Worker) error {
	return w.Record(ctx, history.Op{Via: viaLedgers}, func(ctx context.Context, op *history.Op) error {
		reads, _, err := scanNumbers(w.Client.Scan(ctx, "shards/ledger/"))
		op.Steps = []history.Step{{Do: history.ReadList, Key: "shards/ledger"}}
		for _, read := range reads {
			op.Steps[0].List = append(op.Steps[0].List, read.Value)
		}
		for i, db := range b.databases {
			entries, queryErr := column(ctx, db, "id", "ledger")
			op.Steps, err = append(op.Steps, history.Step{Do: history.ReadList, Key: stores[i] + "/ledger", List: entries}), errors.Join(err, queryErr)
		}
		return err
	})
}
