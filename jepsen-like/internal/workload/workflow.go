package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

// The applications are the workers. The runs are started, signalled and cancelled from here.
var workflowWorkload = Workload{
	Name:            "workflow",
	Open:            openWorkflows,
	CommitsPerWrite: remote.Entries,
	Check:           func(ops []history.Op) []checker.Anomaly { return checker.Workflows(ops, remote.Entries) },
}

type workflows struct{ backend }

func openWorkflows(ctx context.Context, faults []string, recorder *Recorder) (*Instance, error) {
	b := &workflows{}
	instance := &Instance{Setup: b.setUp, Step: b.order, Settled: b.settled, Close: b.close, LastReads: func() []Task { return b.lastLooks(recorder) }}
	return instance, b.open(ctx, instance, faults, func(api.Database) []string {
		return []string{"CREATE TABLE entries (id SERIAL PRIMARY KEY, run VARCHAR(40), number INT)", "CREATE INDEX by_run ON entries (run)"}
	})
}

func (b *workflows) setUp(_ context.Context, w *Worker) error {
	for i := range b.applications {
		b.applications[i].begin = func(p *remote.Process) error { return p.Work(b.urls) }
	}
	return b.startApplications(w)
}

func (b *workflows) order(ctx context.Context, w *Worker) {
	name := fmt.Sprint("order-", w.Unique())
	order, run := remote.Order{Resources: stores[:len(b.databases)], Awaits: w.Random.IntN(4) == 0, Fails: w.Random.IntN(5) == 0}, remote.Orders.Find(w.Client, name)
	for i := range b.applications { // either may take it
		b.applications[i].busy.Add(1)
		defer b.applications[i].busy.Add(-1)
	}
	var beside sync.WaitGroup
	defer beside.Wait()
	if delay, cancels := time.Duration(w.Random.Int64N(int64(300*time.Millisecond))), w.Random.IntN(6) == 0; cancels || order.Awaits {
		other := &Worker{Recorder: w.Recorder, Process: w.Process}
		beside.Go(func() {
			time.Sleep(delay)
			ctx, cancel := context.WithTimeout(ctx, timeouts[1])
			defer cancel()
			if !cancels {
				_ = run.Signal(ctx, remote.Approval, nil) // it goes on either way
			} else if run.Cancel(ctx, "") == nil {
				_ = other.record(ctx, history.Op{Via: checker.ViaCancel, Name: name}, func(context.Context, *history.Op) error { return nil })
			}
		})
	}
	// A client that left its run behind would start more than the workers can finish.
	const maxSends = 20
	var err error
	for sends := 0; sends == 0 || sends < maxSends && ctx.Err() == nil && (errors.Is(err, client.ErrUnknown) || w.Random.IntN(5) == 0); sends++ {
		err = w.Record(ctx, history.Op{Via: "workflow", Name: name, Steps: counted(name)}, func(ctx context.Context, _ *history.Op) error {
			_, err := remote.Orders.Run(ctx, w.Client, name, order)
			if errors.Is(err, client.ErrAborted) {
				return fmt.Errorf("%w: %w", client.ErrCheckFailed, err) // unlike other failures, this one is final
			}
			return err
		})
	}
}

func (b *workflows) lastLooks(recorder *Recorder) (tasks []Task) {
	ops, _ := recorder.History()
	seen := map[string]bool{}
	for _, sent := range ops {
		if name := sent.Name; !seen[name] {
			seen[name], tasks = true, append(tasks, func(ctx context.Context, w *Worker) error {
				return w.Record(ctx, history.Op{Via: ViaLookup, Name: name}, func(ctx context.Context, op *history.Op) (err error) {
					op.Steps, err = b.look(ctx, w, name)
					return err
				})
			})
		}
	}
	return append(tasks, noHeuristics)
}

// look reads the stores as soon as the run has ended, which is when they must show all of it.
func (b *workflows) look(ctx context.Context, w *Worker, name string) ([]history.Step, error) {
	run, err := w.Client.WaitWorkflow(ctx, name)
	if !run.Ended() && !errors.Is(err, client.ErrNotFound) {
		return nil, fmt.Errorf("%w: %v", err, run)
	}
	state := map[string]int64{api.SagaCompleted: checker.Completed, api.SagaCompensated: checker.Compensated}[run.GetState()]
	steps := []history.Step{{Do: history.Read, Key: checker.KeyState, Value: state}}
	for i, db := range b.databases {
		entries, err := entriesOf(ctx, db, name)
		if err != nil {
			return nil, err
		}
		steps = append(steps, history.Step{Do: history.ReadList, Key: stores[i], List: entries})
	}
	var keys []string
	for number := -remote.Entries; number <= remote.Entries; number++ {
		keys = append(keys, remote.EntryKey(name, number))
	}
	result, err := w.Client.Do(ctx, gets(keys...)...)
	counts, garbled := readSteps(result.Reads)
	for i := range counts {
		counts[i].Key = fmt.Sprint(i - remote.Entries)
	}
	return append(steps, counts...), errors.Join(err, garbled)
}

func entriesOf(ctx context.Context, db localdb.Database, run string) (numbers []int64, _ error) {
	rows, err := db.QueryContext(ctx, fmt.Sprintf("SELECT number FROM entries WHERE run = '%s' ORDER BY id", run))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		numbers = append(numbers, 0)
		if err := rows.Scan(&numbers[len(numbers)-1]); err != nil {
			return nil, err
		}
	}
	return numbers, rows.Err()
}
