package dispatch

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// Term is what the coordinator's leader keeps for one term. Its successor needs none of it.
type Term struct {
	Tries
	Log   replica.Log
	State *replica.State[coordinator.Machine]

	mu      sync.Mutex
	waiters map[string][]chan struct{} // by name
}

// Propose logs a command.
func (t *Term) Propose(ctx context.Context, command *wire.SagaCommand) (*wire.SagaAnswer, error) {
	result, err := t.Log.Propose(ctx, &wire.Command{Kind: &wire.Command_Saga{Saga: command}})
	return result.GetSaga(), err
}

// Report logs how a try went, unless the term ends first. It reports whether this failure makes the record stuck.
func (t *Term) Report(due *wire.Saga, report *wire.SagaReport) (stuck bool) {
	stuck = Address(report, due)
	if replica.Local(t.State, coordinator.Level) < fsm.Level2 {
		report.Inert, report.Final, report.RetryAfter = false, false, 0
	}
	command := &wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: report}}
	for _, err := t.Propose(t.Context, command); err != nil && pace.Pause(t.Context, ProposeRetry); {
		_, err = t.Propose(t.Context, command)
	}
	return stuck && t.Context.Err() == nil
}

// Await describes a record once it has ended or is gone, or when the wait is over.
func (t *Term) Await(ctx context.Context, name string, wait time.Duration) (*wire.SagaAnswer, error) {
	if wait <= 0 {
		return t.describe(name), nil
	}
	ended := make(chan struct{})
	t.mu.Lock()
	if t.waiters == nil {
		t.waiters = map[string][]chan struct{}{}
	}
	t.waiters[name] = append(t.waiters[name], ended)
	t.mu.Unlock()
	defer t.leave(name, ended)

	if saga := t.Get(name); saga != nil && !sagas.Ended(saga.GetProgress()) {
		over := time.NewTimer(min(wait, api.MaxTimeout))
		defer over.Stop()
		select {
		case <-ended:
		case <-over.C:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-t.Context.Done():
			return nil, replica.ErrNotLeader
		}
	}
	return t.describe(name), nil
}

// Show is Await for a caller that has logged nothing, and must not hear of an earlier state.
func (t *Term) Show(ctx context.Context, name string, wait time.Duration) (*wire.SagaAnswer, error) {
	if err := t.Log.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	return t.Await(ctx, name, wait)
}

// Get returns a saga or a reservation as this replica has it, or nil.
func (t *Term) Get(name string) *wire.Saga {
	return replica.Local(t.State, func(s coordinator.Machine) *wire.Saga { return s.Sagas().Get(name) })
}

// Now is cluster time.
func (t *Term) Now() time.Duration { return replica.Local(t.State, coordinator.Machine.Now) }

func (t *Term) describe(name string) *wire.SagaAnswer {
	saga := t.Get(name)
	if saga == nil {
		return sagas.NoSuchSaga(name)
	}
	return &wire.SagaAnswer{Saga: sagas.Describe(saga, t.Now())}
}

func (t *Term) leave(name string, ended chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiters[name] = slices.DeleteFunc(t.waiters[name], func(c chan struct{}) bool { return c == ended }); len(t.waiters[name]) == 0 {
		delete(t.waiters, name)
	}
}

// Release wakes those who Await a record that has ended.
func (t *Term) Release(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ended := range t.waiters[name] {
		close(ended)
	}
	delete(t.waiters, name)
}
