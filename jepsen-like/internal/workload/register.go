package workload

import (
	"context"
	"sync"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

// A register's life is short, since the search is exponential in its unknown writes.
const (
	liveRegisters   = 8
	usesOfARegister = 40
)

var registerWorkload = Workload{
	Name: "register",
	Open: func(_ context.Context, _ []string, recorder *Recorder) (*Instance, error) {
		r := &registers{keyPool: newKeyPool("register/", liveRegisters, usesOfARegister)}
		return &Instance{Step: r.step, Faults: clientFaults(recorder, r.planWrite), LastReads: r.lastReads}, nil
	},
	Check: checker.Register,
}

type registers struct {
	*keyPool
	// latest is the last value sent to each key: a swap's guess, right often enough.
	latest sync.Map
}

func (r *registers) step(ctx context.Context, w *Worker) {
	switch choice := w.Random.IntN(40); {
	case choice < 20:
		_ = w.read(ctx, history.Op{}, client.Get(r.pick(w.Random)))
	case choice < 21:
		_ = w.span(ctx, r.planWrite)
	case choice < 30:
		step, _ := r.write(w)
		_ = w.do(ctx, w.sometimesName(), []history.Step{step}, client.Put(step.Key, format(step.Value)))
	default:
		step, earlier := r.write(w)
		step.Do, step.Expected = history.Swap, earlier
		check := client.CheckEquals(step.Key, format(earlier))
		if earlier == 0 {
			check = client.CheckMissing(step.Key)
		}
		_ = w.do(ctx, w.sometimesName(), []history.Step{step}, check, client.Put(step.Key, format(step.Value)))
	}
}

func (r *registers) write(w *Worker) (step history.Step, earlier int64) {
	step = history.Step{Do: history.Write, Key: r.pick(w.Random), Value: w.Unique()}
	if value, known := r.latest.Swap(step.Key, step.Value); known {
		earlier = value.(int64)
	}
	return step, earlier
}

func (r *registers) planWrite(_ context.Context, w *Worker) (span, error) {
	step, _ := r.write(w)
	return span{steps: []history.Step{step}, changes: []remote.Change{{Key: step.Key, Put: format(step.Value)}}}, nil
}

func (r *registers) lastReads() (tasks []Task) {
	for _, keys := range r.batches(1) {
		tasks = append(tasks, func(ctx context.Context, w *Worker) error { return w.read(ctx, history.Op{}, gets(keys...)...) })
	}
	return tasks
}
