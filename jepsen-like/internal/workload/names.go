package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/decree/decree/client"
	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/remote"
)

// ViaLookup marks an operation that asks for an outcome, and is no transaction.
const ViaLookup = "outcome"

// recentOrders is few enough that sends of one order often overlap.
const recentOrders = 8

var namesWorkload = Workload{
	Name: "names",
	Open: func(_ context.Context, _ []string, recorder *Recorder) (*Instance, error) {
		o := &orders{}
		plan := func(_ context.Context, w *Worker) (span, error) { return o.fresh(w, false).span(), nil }
		return &Instance{Step: o.step, Faults: clientFaults(recorder, plan), LastReads: func() []Task { return lastLooks(recorder) }}, nil
	},
	Check: checker.Names,
}

// order is a named request that counts how often it is applied.
type order struct {
	name string
	// A gated order checks for a key that is written only later, so a resend that
	// was not recognized would end otherwise than the first send.
	gated bool
}

func (o order) keys() []string { return []string{o.name + "/a", o.name + "/b"} }
func (o order) gate() string   { return o.name + "/gate" }

func (o order) span() span {
	s := span{name: o.name}
	for _, key := range o.keys() {
		s.steps = append(s.steps, history.Step{Do: history.Add, Key: key, Value: 1})
		s.changes = append(s.changes, remote.Change{Key: key, Add: 1})
	}
	return s
}

type orders struct {
	mu     sync.Mutex
	recent []order
}

func (o *orders) fresh(w *Worker, gated bool) order {
	return order{fmt.Sprint("order-", w.Unique()), gated}
}

// pick returns a new order or a recent one, and now and then one of any age.
func (o *orders) pick(w *Worker) order {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch choice := w.Random.IntN(10); {
	case choice < 4 || len(o.recent) < recentOrders:
		o.recent = append(o.recent, o.fresh(w, w.Random.IntN(8) == 0))
		return o.recent[len(o.recent)-1]
	case choice < 9:
		return o.recent[len(o.recent)-1-w.Random.IntN(recentOrders)]
	default:
		return o.recent[w.Random.IntN(len(o.recent))]
	}
}

func (o *orders) step(ctx context.Context, w *Worker) {
	next := o.pick(w)
	switch choice := w.Random.IntN(10); {
	case choice == 0:
		_ = next.lookUp(ctx, w)
	case choice == 1:
		_ = next.read(ctx, w)
	case choice == 2 && !next.gated:
		_ = w.span(ctx, func(context.Context, *Worker) (span, error) { return next.span(), nil })
	default:
		next.send(ctx, w)
	}
}

func (o order) send(ctx context.Context, w *Worker) {
	s := o.span()
	if !o.gated {
		_ = w.do(ctx, o.name, s.steps, remote.Ops(s.changes...)...)
		return
	}
	if err := w.do(ctx, o.name, s.steps, append(remote.Ops(s.changes...), client.CheckExists(o.gate()))...); err != nil {
		ctx, cancel := context.WithTimeout(ctx, timeouts[0])
		defer cancel()
		_, _ = w.Client.Do(ctx, client.Put(o.gate(), "open")) // the checker allows for either state
	}
}

func (o order) read(ctx context.Context, w *Worker) error {
	return w.read(ctx, history.Op{Name: o.name}, gets(o.keys()...)...)
}

func (o order) lookUp(ctx context.Context, w *Worker) error {
	return w.Record(ctx, history.Op{Via: ViaLookup, Name: o.name}, func(ctx context.Context, _ *history.Op) error {
		_, err := w.Client.Outcome(ctx, o.name)
		return err
	})
}

// lastLooks reads every order's data, and asks for its outcome.
func lastLooks(recorder *Recorder) (tasks []Task) {
	ops, _ := recorder.History()
	seen := map[string]bool{}
	for _, op := range ops {
		if o := (order{name: op.Name}); !seen[o.name] {
			seen[o.name] = true
			tasks = append(tasks, o.read, func(ctx context.Context, w *Worker) error {
				err := o.lookUp(ctx, w)
				if _, answered := errors.AsType[*client.OutcomeError](err); answered {
					return nil
				}
				return err
			})
		}
	}
	return tasks
}
