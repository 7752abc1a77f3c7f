package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

// Money stays within a bank, so that an audit need not lock every account there
// is. Balances are low enough that transfers often meet the bound of 0.
const (
	banks          = 8
	accounts       = 8
	openingBalance = 100
	largestAmount  = 30
)

var bankWorkload = Workload{
	Name: "bank",
	Open: func(_ context.Context, _ []string, recorder *Recorder) (*Instance, error) {
		return &Instance{Setup: openAccounts, Step: bankStep, Faults: clientFaults(recorder, planTransfer),
			LastReads: auditAll}, nil
	},
	Check: func(ops []history.Op) []checker.Anomaly {
		return append(checker.Bank(ops, accounts, openingBalance), checker.Snapshots(ops, openingBalance)...)
	},
}

func bankPrefix(bank int) string { return fmt.Sprintf("bank/%d/", bank) }
func account(bank, i int) string { return fmt.Sprint(bankPrefix(bank), i) }

func openAccounts(ctx context.Context, w *Worker) error {
	var ops []client.Op
	for i := range banks * accounts {
		ops = append(ops, client.Put(account(i/accounts, i%accounts), format(openingBalance)))
	}
	_, err := w.Client.Do(ctx, ops...)
	return errors.Join(err, shortenRetention(ctx, w))
}

func bankStep(ctx context.Context, w *Worker) {
	switch choice := w.Random.IntN(24); {
	case choice < 2:
		_ = audit(ctx, w, w.Random.IntN(banks))
	case choice < 3:
		_ = w.span(ctx, planTransfer)
	case choice < 5:
		_ = transferByReading(ctx, w)
	case choice < 7:
		_ = w.view(ctx, lookAtBank(w.Random.IntN(banks), 1+w.Random.Uint32N(accounts)))
	case choice < 8:
		_ = w.scanOnce(ctx, bankPrefix(w.Random.IntN(banks)))
	case choice < 9:
		_ = auditOneByOne(ctx, w, w.Random.IntN(banks))
	default:
		s := transfer(w)
		_ = w.do(ctx, w.sometimesName(), s.steps, remote.Ops(s.changes...)...)
	}
}

func transfer(w *Worker) span {
	bank, order := w.Random.IntN(banks), w.Random.Perm(accounts)
	from, to, amount := account(bank, order[0]), account(bank, order[1]), 1+w.Random.Int64N(largestAmount)
	s := span{
		steps:   []history.Step{{Do: history.Add, Key: from, Value: -amount}, {Do: history.Add, Key: to, Value: amount}},
		changes: []remote.Change{{Key: from, Add: -amount}, {Key: to, Add: amount}},
	}
	if w.Random.IntN(4) == 0 {
		s.stray = []remote.Change{{Key: account(bank, order[2]), Add: amount}}
	}
	return s
}

func planTransfer(_ context.Context, w *Worker) (span, error) { return transfer(w), nil }

var errTooPoor = errors.New("the account holds too little")

// transferByReading sets both balances outright, among the adds of others.
func transferByReading(ctx context.Context, w *Worker) error {
	steps := transfer(w).steps
	return w.transact(ctx, func(tx *client.Tx) ([]history.Step, error) {
		reads, err := tx.GetAll(steps[0].Key, steps[1].Key)
		if err != nil {
			return steps, err
		}
		balances, err := readSteps(reads)
		for i, balance := range balances {
			if balance.Value+steps[i].Value < 0 {
				return steps, errTooPoor
			}
			tx.Put(balance.Key, format(balance.Value+steps[i].Value))
		}
		return steps, err
	})
}

func audit(ctx context.Context, w *Worker, bank int) error {
	if w.Random.IntN(2) == 0 {
		return w.read(ctx, history.Op{}, client.Scan(bankPrefix(bank)))
	}
	var ops []client.Op
	for i := range accounts {
		ops = append(ops, client.Get(account(bank, i)))
	}
	return w.read(ctx, history.Op{}, ops...)
}

// lookAtBank reads in short pages.
func lookAtBank(bank int, limit uint32) look {
	return func(v *client.View) ([]history.Step, error) {
		var reads []client.Read
		for after, more := "", true; more; more = after != "" {
			page, err := v.Do(client.ScanPage(bankPrefix(bank), after, limit))
			if err != nil {
				return nil, err
			}
			reads, after = append(reads, page.Reads...), page.Pages[0].Next
		}
		return readSteps(reads)
	}
}

// auditOneByOne holds every run of a Transact to the total, also one that will not commit.
func auditOneByOne(ctx context.Context, w *Worker, bank int) error {
	return w.transact(ctx, func(tx *client.Tx) ([]history.Step, error) {
		reads := make([]client.Read, accounts)
		for i := range reads {
			var err error
			if reads[i], err = tx.Get(account(bank, i)); err != nil {
				return nil, err
			}
		}
		steps, err := readSteps(reads)
		var total int64
		for _, step := range steps {
			total += step.Value
		}
		if err == nil && total != accounts*openingBalance && tx.At() != "" {
			err = fmt.Errorf("%w total of %d", errGarbled, total)
		}
		return steps, err
	})
}

func auditAll() (tasks []Task) {
	for bank := range banks {
		tasks = append(tasks, func(ctx context.Context, w *Worker) error { return audit(ctx, w, bank) })
	}
	return tasks
}
