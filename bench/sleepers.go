package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/internal/pace"
)

var sleeper = workflow.Define("sleeper", func(w *workflow.Context, _ any) (any, error) { return nil, w.Sleep("a month", 30*24*time.Hour) })

// dormitory is what a cluster and its worker take, with so many runs asleep.
type dormitory struct{ node, worker, goroutines, search, summary arm }

// sleepers compares a cluster with its state at a fifth of the runs.
func (l *lab) sleepers(ctx context.Context) (err error) {
	d, err := l.startDecree(ctx, shape{})
	if err != nil {
		return err
	}
	stop := d.serve(ctx, sleeper)
	defer func() { err = errors.Join(err, stop(), d.Close()) }()
	few, err := l.putToSleep(ctx, d, 0, l.runCount/5)
	if err != nil {
		return err
	}
	many, err := l.putToSleep(ctx, d, l.runCount/5, l.runCount)
	if err != nil {
		return err
	}
	l.table("With a fifth of them",
		row{label: "A node's memory, with " + number(l.runCount) + " runs asleep", metric: memory, own: many.node, other: few.node},
		row{label: "The worker's heap", metric: memory, own: many.worker, other: few.worker},
		row{label: "Its goroutines", metric: count, own: many.goroutines, other: few.goroutines},
		row{label: "The slowest of five searches for 50 runs", metric: milliseconds, own: many.search, other: few.search},
		row{label: "`decree workflow status`", metric: milliseconds, own: many.summary, other: few.summary})
	return nil
}

func (l *lab) putToSleep(ctx context.Context, d *decree, from, to int) (dormitory, error) {
	done := progress("putting %s runs to sleep", number(to-from))
	if err := startSleepers(ctx, d.client, from, to); err != nil {
		return dormitory{}, err
	}
	summary, took := &api.WorkflowSummary{}, time.Duration(0)
	for len(summary.GetTypes()) == 0 || summary.GetTypes()[0].GetQueued() > 0 {
		pace.Pause(ctx, time.Second)
		began := time.Now()
		var err error
		if summary, err = d.client.SummarizeWorkflows(ctx); err != nil {
			return dormitory{}, err
		}
		took = time.Since(began)
	}
	done()
	if asleep := summary.GetTypes()[0].GetCounts()[api.SagaRunning]; asleep != uint64(to) {
		return dormitory{}, fmt.Errorf("%d runs are asleep, of %d", asleep, to)
	}
	d.settle(ctx)
	var heap runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&heap)
	record := func(what string, s sample) arm { return l.record(fmt.Sprint(what, " with ", to), s) }
	slowest, err := slowestSearch(ctx, d.client)
	return dormitory{record("node", sample{Bytes: resident(d.pids())}), record("worker", sample{Bytes: int(heap.HeapAlloc)}),
		record("goroutines", sample{Bytes: runtime.NumGoroutine()}), record("search", sample{Time: slowest}), record("summary", sample{Time: took})}, err
}

// startSleepers starts each batch on one shard, by the tag in its names.
func startSleepers(ctx context.Context, c *client.Client, from, to int) error {
	const batch, customers = 100, 10_000
	all, ctx := errgroup.WithContext(ctx)
	all.SetLimit(4)
	for first := from; first < to && ctx.Err() == nil; first += batch {
		all.Go(func() (err error) {
			ops := make([]client.Op, min(batch, to-first))
			for i := 0; i < len(ops) && err == nil; i++ {
				ops[i], err = sleeper.StartOp(fmt.Sprintf("{%d}%d", first, i), nil, workflow.Label("customer", fmt.Sprint((first+i)%customers)))
			}
			if err == nil {
				_, err = c.Do(ctx, ops...)
			}
			return err
		})
	}
	return all.Wait()
}

func slowestSearch(ctx context.Context, c *client.Client) (slowest time.Duration, _ error) {
	const page = 50
	for _, request := range []*api.ListWorkflowsRequest{{Type: sleeper.Type()}, {State: api.SagaStuck}, {Label: []string{"customer=7"}},
		{State: api.SagaRunning, Label: []string{"customer=nobody"}}, {StartedSinceMs: time.Now().Add(-time.Minute).UnixMilli()}} {
		request.Limit = page
		began, found := time.Now(), 0
		for _, err := range c.Workflows(ctx, request) {
			if found++; err != nil {
				return 0, err
			} else if found == page {
				break
			}
		}
		slowest = max(slowest, time.Since(began))
	}
	return slowest, nil
}
