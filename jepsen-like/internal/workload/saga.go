package workload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// sagaCalls numbers the steps that follow a saga's step on the shards.
var sagaCalls = []int64{1, 2, 3}

var sagaWorkload = Workload{
	Name: "saga",
	Open: func(_ context.Context, _ []string, recorder *Recorder) (*Instance, error) {
		s := startService()
		return &Instance{Step: s.runSaga, Close: s.stop, Settled: func(context.Context) error { return s.settled() },
			LastReads: func() []Task { return looksAtNames(recorder, s.lookAtSaga) }}, nil
	},
	Check: func(ops []history.Op) []checker.Anomaly { return checker.Sagas(ops, sagaCalls) },
}

func counted(name string) []history.Step {
	return []history.Step{{Do: history.Add, Key: name + "/" + checker.KeyDone, Value: 1}}
}

func (s *service) saga(w *Worker, name string) client.Saga {
	saga := client.Saga{Template: true, Retry: client.Retry{Backoff: 10 * time.Millisecond, MaxBackoff: 200 * time.Millisecond, CallTimeout: lateness / 3},
		Steps: []client.Step{{Name: "count", Txn: []client.Op{client.Add(name+"/"+checker.KeyDone, 1), client.Add("sagas", 1)},
			CompensateTxn: []client.Op{client.Add(name+"/"+checker.KeyUndone, 1)}}}}
	for _, number := range sagaCalls {
		saga.Steps = append(saga.Steps, client.Step{Name: fmt.Sprint("call-", number), Action: s.URL, Compensate: s.URL,
			Payload: job{Ledger: "${saga.name}", Effect: number, Refuse: w.Random.IntN(12) == 0}.payload()})
	}
	switch w.Random.IntN(4) {
	case 0:
		saga.Timeout = time.Millisecond
	case 1:
		saga.Retry.Tries = 1
	}
	return saga
}

// runSaga starts one saga, and now and then starts it again or cancels it.
func (s *service) runSaga(ctx context.Context, w *Worker) {
	name := fmt.Sprint("saga-", w.Unique())
	saga := s.saga(w, name)
	if w.Random.IntN(8) == 0 {
		time.AfterFunc(time.Duration(w.Random.Int64N(int64(30*time.Millisecond))), func() {
			ctx, cancel := context.WithTimeout(ctx, timeouts[0])
			defer cancel()
			_, _ = w.Client.CancelSaga(ctx, name) // the checker allows for either end
		})
	}
	for again := true; again; again = w.Random.IntN(5) == 0 {
		_ = w.Record(ctx, history.Op{Via: "saga", Name: name, Steps: counted(name)}, func(ctx context.Context, op *history.Op) error {
			ended, err := w.Client.RunSaga(ctx, name, saga)
			if op.Replayed = ended.GetReplayed(); errors.Is(err, client.ErrAborted) {
				return fmt.Errorf("%w: %w", client.ErrCheckFailed, err) // unlike other failures, this one is final
			}
			return err
		})
	}
}

func (s *service) lookAtSaga(ctx context.Context, w *Worker, name string) ([]history.Step, error) {
	saga, err := w.Client.WaitSaga(ctx, name)
	if !saga.Ended() && !errors.Is(err, client.ErrNotFound) {
		return nil, err
	}
	state := map[string]int64{api.SagaCompleted: checker.Completed, api.SagaCompensated: checker.Compensated}[saga.GetState()]
	return []history.Step{{Do: history.Read, Key: checker.KeyState, Value: state}, {Do: history.ReadList, Key: "effects", List: s.ledger(name)}}, s.settled()
}

// looksAtNames records, for every name, what look finds and the counts on the shards.
func looksAtNames(recorder *Recorder, look func(context.Context, *Worker, string) ([]history.Step, error)) (tasks []Task) {
	ops, _ := recorder.History()
	seen := map[string]bool{}
	for _, sent := range ops {
		name := sent.Name
		if seen[name] {
			continue
		}
		seen[name] = true
		tasks = append(tasks, func(ctx context.Context, w *Worker) error {
			return w.Record(ctx, history.Op{Via: ViaLookup, Name: name}, func(ctx context.Context, op *history.Op) (err error) {
				if op.Steps, err = look(ctx, w, name); err != nil {
					return err
				}
				result, err := w.Client.Do(ctx, gets(name+"/"+checker.KeyDone, name+"/"+checker.KeyUndone)...)
				if err != nil {
					return err
				}
				result.Reads[0].Key, result.Reads[1].Key = checker.KeyDone, checker.KeyUndone
				counts, err := readSteps(result.Reads)
				op.Steps = append(op.Steps, counts...)
				return err
			})
		})
	}
	return tasks
}
