package saga

import (
	"context"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/definition"
)

func (t *term) serve(ctx context.Context, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	wait := time.Duration(call.GetWait())
	if command := call.GetCommand(); command != nil {
		return t.command(ctx, command, wait)
	}
	if err := t.Log.ReadBarrier(ctx); err != nil {
		return nil, err
	}
	answer := &wire.SagaAnswer{}
	switch kind := call.GetKind().(type) {
	case *wire.SagaCall_Get:
		return t.Await(ctx, kind.Get, wait)
	case *wire.SagaCall_List:
		t.State.View(func(s coordinator.Machine) { answer.List = s.Sagas().List(kind.List, s.Now()) })
	default:
		return nil, fmt.Errorf("the runner does not serve %T", kind)
	}
	return answer, nil
}

// command keeps out of the log what only a runner may put there.
func (t *term) command(ctx context.Context, command *wire.SagaCommand, wait time.Duration) (*wire.SagaAnswer, error) {
	if command.GetStart() == nil && command.GetSteer() == nil {
		return nil, fmt.Errorf("the runner does not take %T from a node", command.GetKind())
	}
	if err := t.checkResolve(command.GetSteer()); err != nil {
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_OUT_OF_PLACE, Reason: err.Error() + "; give the result as JSON"}, nil
	}
	if answer, err := t.Propose(ctx, command); err != nil || answer != nil {
		return answer, err
	}
	return t.Await(ctx, command.GetStart().GetName(), wait)
}

// checkResolve keeps an operator from logging a result that a later step fails on, since a result never changes.
func (t *term) checkResolve(steer *api.SteerSagaRequest) error {
	var saga *wire.Saga
	if steer.GetAction() == api.SteerSagaRequest_resolve {
		t.State.View(func(s coordinator.Machine) { saga = s.Sagas().Get(steer.GetName()) })
	}
	if saga == nil || !sagas.ResolvesAction(saga, steer) {
		return nil
	}
	return definition.CheckResult(saga, steer.GetResult())
}
