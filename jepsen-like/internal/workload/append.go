package workload

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

const (
	liveLists    = 24
	usesOfAList  = 64
	mostSteps    = 4
	listsPerRead = 16
)

var appendWorkload = Workload{
	Name: "append",
	Open: func(_ context.Context, _ []string, recorder *Recorder) (*Instance, error) {
		l := lists{newKeyPool("list/", liveLists, usesOfAList)}
		return &Instance{Setup: shortenRetention, Step: l.step, Faults: clientFaults(recorder, l.planSpan), LastReads: l.lastReads}, nil
	},
	Check: func(ops []history.Op) []checker.Anomaly {
		return append(checker.Append(ops), checker.Snapshots(ops, 0)...)
	},
}

// lists are stored as numbers with spaces between them.
type lists struct{ *keyPool }

func (l lists) step(ctx context.Context, w *Worker) {
	switch choice := w.Random.IntN(12); {
	case choice < 3:
		_ = readLists(ctx, w, l.distinctKeys(w))
	case choice < 4:
		_ = w.span(ctx, l.planSpan)
	case choice < 6:
		_ = w.view(ctx, lookAtLists(append(l.distinctKeys(w), l.distinctKeys(w)...)))
	default:
		steps := make([]history.Step, 1+w.Random.IntN(mostSteps))
		for i := range steps {
			steps[i] = randomListStep(w, l.pick(w.Random))
		}
		_ = w.transact(ctx, func(tx *client.Tx) ([]history.Step, error) { return steps, runListSteps(tx, steps) })
	}
}

func (l lists) distinctKeys(w *Worker) (keys []string) {
	for range 1 + w.Random.IntN(mostSteps) {
		if key := l.pick(w.Random); !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

func randomListStep(w *Worker, key string) history.Step {
	if w.Random.IntN(2) == 0 {
		return history.Step{Do: history.ReadList, Key: key}
	}
	return history.Step{Do: history.Append, Key: key, Value: w.Unique()}
}

func runListSteps(tx *client.Tx, steps []history.Step) error {
	for i, step := range steps {
		read, err := tx.Get(step.Key)
		if err != nil {
			return err
		}
		if step.Do == history.Append {
			tx.Put(step.Key, appended(read, step.Value))
		} else if steps[i].List, err = parseList(read); err != nil {
			return err
		}
	}
	return nil
}

// planSpan reads first, and has each process validate its share of the reads.
func (l lists) planSpan(ctx context.Context, w *Worker) (s span, _ error) {
	result, err := w.Client.Do(ctx, gets(l.distinctKeys(w)...)...)
	if err != nil {
		return s, err
	}
	for _, read := range result.Reads {
		step, change := randomListStep(w, read.Key), remote.Change{Key: read.Key, Version: read.Version}
		if step.Do == history.Append {
			change.Put = appended(read, step.Value)
		} else if step.List, err = parseList(read); err != nil {
			return s, err
		}
		s.steps, s.changes = append(s.steps, step), append(s.changes, change)
	}
	return s, nil
}

func readLists(ctx context.Context, w *Worker, keys []string) error {
	return w.Record(ctx, history.Op{Via: "do"}, func(ctx context.Context, op *history.Op) error {
		result, err := w.Client.Do(ctx, gets(keys...)...)
		for _, read := range result.Reads {
			list, err := parseList(read)
			if err != nil {
				return err
			}
			op.Steps = append(op.Steps, history.Step{Do: history.ReadList, Key: read.Key, List: list})
		}
		return err
	})
}

// lookAtLists reads one at a time.
func lookAtLists(keys []string) look {
	return func(v *client.View) (steps []history.Step, _ error) {
		for _, key := range keys {
			read, err := v.Get(key)
			list, garbled := parseList(read)
			if steps = append(steps, history.Step{Do: history.ReadList, Key: key, List: list}); err != nil || garbled != nil {
				return nil, errors.Join(err, garbled)
			}
		}
		return steps, nil
	}
}

func (l lists) lastReads() (tasks []Task) {
	for _, keys := range l.batches(listsPerRead) {
		tasks = append(tasks, func(ctx context.Context, w *Worker) error { return readLists(ctx, w, keys) })
	}
	return tasks
}

func appended(read client.Read, value int64) string { return read.Value + " " + format(value) }

func parseList(read client.Read) (list []int64, _ error) {
	for field := range strings.FieldsSeq(read.Value) {
		value, err := parse(field)
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	return list, nil
}
