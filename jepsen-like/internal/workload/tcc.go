package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

var reservations = []string{"/seat", "/room"}

var tccWorkload = Workload{
	Name: "tcc",
	Open: func(_ context.Context, _ []string, recorder *Recorder) (*Instance, error) {
		s := startService()
		look := func(_ context.Context, _ *Worker, name string) (steps []history.Step, _ error) {
			for _, each := range reservations {
				steps = append(steps, history.Step{Do: history.ReadList, Key: each, List: s.ledger(name + each)})
			}
			return steps, s.settled()
		}
		return &Instance{Step: s.reserve, Close: s.stop, Settled: func(context.Context) error { return s.settled() },
			LastReads: func() []Task { return looksAtNames(recorder, look) }}, nil
	},
	Check: checker.Reservations,
}

// reserve holds two reservations and a write on the shards in one transaction.
func (s *service) reserve(ctx context.Context, w *Worker) {
	name := fmt.Sprint("trip-", w.Unique())
	_ = w.Record(ctx, history.Op{Via: "tcc", Name: name, Steps: counted(name)}, func(ctx context.Context, _ *history.Op) error {
		t, err := w.Client.Begin(ctx, client.BeginOptions{})
		for _, each := range reservations {
			if err == nil {
				_, err = t.Try(ctx, client.Reservation{Try: s.URL, Confirm: s.URL, Cancel: s.URL,
					Payload: job{Ledger: name + each, Effect: checker.Tried, Refuse: w.Random.IntN(12) == 0}.payload()})
			}
		}
		if err == nil {
			_, err = t.Prepare(ctx, client.Add(name+"/"+checker.KeyDone, 1))
		}
		switch {
		case err != nil:
			return err // its lease runs out
		case w.Random.IntN(16) == 0:
			return errors.New("the owner walked away")
		}
		_, err = t.Commit(ctx)
		return err
	})
}
