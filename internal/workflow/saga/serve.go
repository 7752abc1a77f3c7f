package saga

import (
	"context"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/definition"
)

func (t *term) serve(ctx context.Context, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	wait := time.Duration(call.GetWait())
	switch kind := call.GetKind().(type) {
	case *wire.SagaCall_Command:
		return t.command(ctx, kind.Command, wait)
	case *wire.SagaCall_Get:
		return t.Show(ctx, kind.Get, wait)
	case *wire.SagaCall_List:
		return replica.Query(ctx, t.Log, t.State, func(s coordinator.Machine) *wire.SagaAnswer {
			return &wire.SagaAnswer{List: s.Sagas().List(kind.List, s.Now())}
		})
	default:
		return nil, fmt.Errorf("the runner does not serve %T", kind)
	}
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
	if steer.GetAction() != api.SteerSagaRequest_resolve {
		return nil
	}
	saga := t.Get(steer.GetName())
	if saga == nil || !sagas.ResolvesAction(saga, steer) {
		return nil
	}
	return definition.CheckResult(saga, steer.GetResult())
}
