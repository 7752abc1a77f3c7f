package saga

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/definition"
)

func (g *reign) serve(ctx context.Context, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	wait := time.Duration(call.GetWait())
	if command := call.GetCommand(); command != nil {
		return g.command(ctx, command, wait)
	}
	if err := g.log.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	answer := &wire.SagaAnswer{}
	switch kind := call.GetKind().(type) {
	case *wire.SagaCall_Get:
		return g.await(ctx, kind.Get, wait)
	case *wire.SagaCall_List:
		g.state.View(func(s coordinator.Machine) { answer.List = s.Sagas().List(kind.List, s.Now()) })
	case *wire.SagaCall_Reservations:
		g.state.View(func(s coordinator.Machine) { answer.Reservations = s.Sagas().Reservations() })
	default:
		return nil, fmt.Errorf("the runner does not serve %T", kind)
	}
	return answer, nil
}

// command keeps out of the log what only a runner may put there.
func (g *reign) command(ctx context.Context, command *wire.SagaCommand, wait time.Duration) (*wire.SagaAnswer, error) {
	if command.GetVerdict() != nil {
		return g.deliver(ctx, command, wait)
	}
	if command.GetStart() == nil && command.GetSteer() == nil {
		return nil, fmt.Errorf("the runner does not take %T from a node", command.GetKind())
	}
	if err := g.checkResolve(command.GetSteer()); err != nil {
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_OUT_OF_PLACE, Reason: err.Error() + "; give the result as JSON"}, nil
	}
	result, err := g.log.Propose(ctx, logged(command))
	if err != nil || result.GetSaga() != nil {
		return result.GetSaga(), err
	}
	return g.await(ctx, command.GetStart().GetName(), wait)
}

// checkResolve keeps an operator from logging a result that a later step fails on, since a result never changes.
func (g *reign) checkResolve(steer *api.SteerSagaRequest) error {
	var saga *wire.Saga
	if steer.GetAction() == api.SteerSagaRequest_resolve {
		g.state.View(func(s coordinator.Machine) { saga = s.Sagas().Get(steer.GetName()) })
	}
	if saga == nil || !sagas.ResolvesAction(saga, steer) {
		return nil
	}
	return definition.CheckResult(saga, steer.GetResult())
}

// deliver logs a reservation's verdict, and waits a little for its service.
// A verdict that is sent again logs nothing and waits for nothing.
func (g *reign) deliver(ctx context.Context, command *wire.SagaCommand, wait time.Duration) (*wire.SagaAnswer, error) {
	name, underWay := command.GetVerdict().GetName(), false
	g.state.View(func(s coordinator.Machine) { underWay = s.Sagas().Get(name) != nil && !s.Sagas().Held(name) })
	if underWay {
		return g.describe(name), nil
	}
	if _, err := g.log.Propose(ctx, logged(command)); err != nil {
		return nil, err
	}
	return g.await(ctx, name, wait)
}

func (g *reign) describe(name string) *wire.SagaAnswer {
	var saga *wire.Saga
	var now time.Duration
	g.state.View(func(s coordinator.Machine) { saga, now = s.Sagas().Get(name), s.Now() })
	if saga == nil {
		return sagas.NoSuchSaga(name)
	}
	return &wire.SagaAnswer{Saga: sagas.Describe(saga, now)}
}

// await describes a saga once it has ended or is gone, or when the wait is over.
func (g *reign) await(ctx context.Context, name string, wait time.Duration) (*wire.SagaAnswer, error) {
	if wait <= 0 {
		return g.describe(name), nil
	}
	ended := make(chan struct{})
	g.mu.Lock()
	g.waiters[name] = append(g.waiters[name], ended)
	g.mu.Unlock()
	defer g.leave(name, ended)

	var pending bool
	g.state.View(func(s coordinator.Machine) {
		saga := s.Sagas().Get(name)
		pending = saga != nil && !sagas.Ended(saga.GetProgress())
	})
	if pending {
		over := time.NewTimer(min(wait, api.MaxTimeout))
		defer over.Stop()
		select {
		case <-ended:
		case <-over.C:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-g.ctx.Done():
			return nil, replica.ErrNotLeader
		}
	}
	return g.describe(name), nil
}

func (g *reign) leave(name string, ended chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiters[name] = slices.DeleteFunc(g.waiters[name], func(c chan struct{}) bool { return c == ended }); len(g.waiters[name]) == 0 {
		delete(g.waiters, name)
	}
}

func (g *reign) release(name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, ended := range g.waiters[name] {
		close(ended)
	}
	delete(g.waiters, name)
}
