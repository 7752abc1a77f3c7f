package saga

import (
	"context"
	"fmt"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/definition"
)

func (t *term) serve(ctx context.Context, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	switch kind := call.GetKind().(type) {
	case *wire.SagaCall_Command:
		return t.command(ctx, kind.Command, call.GetWait())
	case *wire.SagaCall_Get:
		return t.show(ctx, kind.Get, "", call.GetWait())
	case *wire.SagaCall_List:
		answer := &wire.SagaAnswer{}
		if err := t.runs.Log.ReadBarrier(ctx); err != nil {
			return nil, err
		}
		now := t.runs.Now()
		return answer, t.until(ctx, func(s *shard.State) bool {
			var busy bool
			answer.List, busy = s.ListSagas(kind.List, now)
			return !busy
		})
	default:
		return nil, fmt.Errorf("the runner does not serve %T", kind)
	}
}

func (t *term) command(ctx context.Context, command *wire.SagaCommand, wait int64) (*wire.SagaAnswer, error) {
	name, err := nameIn(command)
	if err != nil {
		return nil, err
	}
	if command.GetSteer().GetAction() == api.SteerSagaRequest_resolve {
		if answer := checkResolve(t.defined(name), command.GetSteer()); answer != nil {
			return answer, nil
		}
	}
	answer, err := t.propose(ctx, name, command)
	if t.nudge(); err != nil || answer != nil {
		return answer, err
	}
	return t.show(ctx, name, command.GetStart().GetId(), wait)
}

// nameIn keeps out of the log what only a runner may put there.
func nameIn(command *wire.SagaCommand) (string, error) {
	if command.GetStart() == nil && command.GetSteer() == nil {
		return "", fmt.Errorf("the runner does not take %T from a node", command.GetKind())
	}
	return command.GetStart().GetName() + command.GetSteer().GetName(), sagas.Check(command)
}

// show describes a saga once it has ended or is gone, or when the wait is over. Started is as in wire.RunCall_Get.
func (t *term) show(ctx context.Context, name, started string, wait int64) (*wire.SagaAnswer, error) {
	if err := t.runs.Await(ctx, &wire.RunCall_Get{Name: api.SagaPrefix + name, Wait: min(wait, int64(api.MaxTimeout)), Started: started}); err != nil {
		return nil, err
	}
	var saga *wire.Saga
	now := t.runs.Now()
	// A branch that holds it may have committed: a step that the caller has seen, or its move from the coordinator.
	if err := t.until(ctx, func(s *shard.State) bool {
		saga, now = s.Runs().Saga(name), max(now, s.Now())
		return !s.Runs().Busy(api.SagaPrefix+name) || started != "" && saga.GetStart().GetId() == started
	}); err != nil {
		return nil, fmt.Errorf("a transaction holds the saga: %w", err)
	}
	if saga == nil {
		return sagas.NoSuchSaga(name), nil
	}
	return &wire.SagaAnswer{Saga: sagas.Describe(saga, now)}, nil
}

// checkResolve keeps an operator from logging a result that a later step fails on, since a result never changes.
// The saga may be nil.
func checkResolve(saga *wire.Saga, steer *api.SteerSagaRequest) *wire.SagaAnswer {
	if saga == nil || steer.GetAction() != api.SteerSagaRequest_resolve || !sagas.ResolvesAction(saga, steer) {
		return nil
	}
	if err := definition.CheckResult(saga, steer.GetResult()); err != nil {
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_OUT_OF_PLACE, Reason: err.Error() + "; give the result as JSON"}
	}
	return nil
}
