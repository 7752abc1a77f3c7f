package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
)

type cart struct {
	Prefix string
	ID     int
	Amount int64
}

func (d *driver) work(context.Context, command) (reply, error) {
	go func() {
		log.Fatal(workflow.Serve(context.Background(), d.client, workflow.Define("order", d.order), workflow.Define("fan", fan), wrap))
	}()
	return nil, nil
}

func (d *driver) order(w *workflow.Context, in cart) (map[string]any, error) {
	count := func(ctx context.Context, key string) error {
		_, err := d.client.DoNamed(ctx, workflow.IdempotencyKey(ctx), client.Add(in.Prefix+key, 1))
		return err
	}
	key, err := workflow.Step(w, "reserve", func(ctx context.Context) (string, error) {
		return workflow.IdempotencyKey(ctx), count(ctx, "reserved")
	}, workflow.Undo(func(ctx context.Context) error { return count(ctx, "released") }))
	if err != nil {
		return nil, err
	}
	paid, err := workflow.Atomic(w, "pay", func(ctx context.Context, unit *client.Unit) (int64, error) {
		return in.Amount, d.move(ctx, unit, command{ID: in.ID, Amount: in.Amount, Key: in.Prefix + "paid"})
	}, workflow.Undo(func(ctx context.Context, unit *client.Unit) error {
		return d.move(ctx, unit, command{ID: in.ID, Amount: -in.Amount, Key: in.Prefix + "refunded"})
	}))
	if err != nil {
		return nil, err
	}
	approval, err := workflow.Await[json.RawMessage](w, "approved", 0)
	if err != nil {
		return nil, err
	}
	if string(approval) == `"no"` {
		return nil, errors.New("not approved")
	}
	if err := w.Sleep("cool-off", 10*time.Millisecond); err != nil {
		return nil, err
	}
	wrapped, err := workflow.Child(w, "wrap", wrap, approval)
	return map[string]any{"key": key, "paid": paid, "wrapped": wrapped}, err
}

var wrap = workflow.Define("wrap", func(w *workflow.Context, in json.RawMessage) ([]json.RawMessage, error) {
	return workflow.Step(w, "paper", func(context.Context) ([]json.RawMessage, error) { return []json.RawMessage{in}, nil })
})

func fan(w *workflow.Context, _ struct{}) ([]int64, error) {
	sums := make([]int64, 3)
	var branches []workflow.Branch
	for i := range int64(len(sums)) {
		branches = append(branches, workflow.Go(w, func(w *workflow.Context) (int64, error) {
			first, err := workflow.Step(w, "first", func(context.Context) (int64, error) { return i, nil })
			if err != nil {
				return 0, err
			}
			signal, err := workflow.Await[int64](w, fmt.Sprint("go", i), 0)
			if err != nil {
				return 0, err
			}
			sums[i], err = workflow.Step(w, "second", func(context.Context) (int64, error) { return first + signal, nil })
			return sums[i], err
		}))
	}
	return sums, workflow.All(w, branches...)
}

// untyped passes JSON text through.
func untyped(workflowType string) *workflow.Workflow[json.RawMessage, json.RawMessage] {
	return workflow.Define[json.RawMessage, json.RawMessage](workflowType, nil)
}

func (d *driver) start(ctx context.Context, c command) (reply, error) {
	_, err := untyped(c.Type).Start(ctx, d.client, c.Name, json.RawMessage(c.Input))
	return nil, err
}

func (d *driver) signal(ctx context.Context, c command) (reply, error) {
	return nil, untyped("").Find(d.client, c.Name).Signal(ctx, c.Signal, json.RawMessage(c.Value))
}

func (d *driver) cancel(ctx context.Context, c command) (reply, error) {
	return nil, untyped("").Find(d.client, c.Name).Cancel(ctx, "asked to")
}

func (d *driver) result(ctx context.Context, c command) (reply, error) {
	run, err := d.client.WaitWorkflow(ctx, c.Name)
	return reply{"value": run.GetResult()}, err
}
