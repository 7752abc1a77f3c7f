package workload

import (
	"context"
	"fmt"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
)

// With two to a rota, any two who leave at once leave it empty.
const (
	rotas         = 8
	doctorsOnRota = 2
)

var skewWorkload = Workload{
	Name: "write-skew",
	Open: func(context.Context, []string, *Recorder) (*Instance, error) {
		return &Instance{Setup: staffRotas, Step: changeRota, LastReads: readRotas}, nil
	},
	Check: checker.WriteSkew,
}

func doctors(rota int) (keys []string) {
	for doctor := range doctorsOnRota {
		keys = append(keys, fmt.Sprintf("rota/%d/%d", rota, doctor))
	}
	return keys
}

func staffRotas(ctx context.Context, w *Worker) error {
	var ops []client.Op
	for rota := range rotas {
		for _, key := range doctors(rota) {
			ops = append(ops, client.Put(key, "1"))
		}
	}
	_, err := w.Client.Do(ctx, ops...)
	return err
}

// changeRota has one doctor come on call, or go off if another is on. Off call
// is a missing key, so that its version is put to the test too.
func changeRota(ctx context.Context, w *Worker) {
	keys, me := doctors(w.Random.IntN(rotas)), w.Random.IntN(doctorsOnRota)
	_ = w.transact(ctx, func(tx *client.Tx) ([]history.Step, error) {
		reads, err := tx.GetAll(keys...)
		if err != nil {
			return nil, err
		}
		steps, err := readSteps(reads)
		var onCall int64
		for _, step := range steps {
			onCall += step.Value
		}
		switch {
		case !reads[me].Found:
			tx.Put(keys[me], "1")
			steps = append(steps, history.Step{Do: history.Write, Key: keys[me], Value: 1})
		case onCall > 1:
			tx.Delete(keys[me])
			steps = append(steps, history.Step{Do: history.Delete, Key: keys[me]})
		}
		return steps, err
	})
}

func readRotas() (tasks []Task) {
	for rota := range rotas {
		tasks = append(tasks, func(ctx context.Context, w *Worker) error {
			return w.read(ctx, history.Op{}, gets(doctors(rota)...)...)
		})
	}
	return tasks
}
