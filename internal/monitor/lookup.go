package monitor

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/fsm/coordinator"
	"github.com/decree/decree/internal/fsm/sagas"
	"github.com/decree/decree/internal/rm"
	"github.com/decree/decree/internal/wire"
)

// consult asks the coordinator's leader, or else this node's replica, and tells whether it was the replica.
func consult[T any](ctx context.Context, m *Monitor, ask func(context.Context, Node) (T, error), recall func(coordinator.Machine) T) (answer T, recalled bool, _ error) {
	node, err := m.node()
	if err != nil {
		return answer, false, err
	}
	if m.healthy() || node.Coordinator == nil {
		ctx, cancel := context.WithTimeout(ctx, leaderTimeout)
		defer cancel()
		answer, err = ask(ctx, node)
		if code := status.Code(err); node.Coordinator == nil || code != codes.Unavailable && code != codes.ResourceExhausted {
			return answer, false, err
		}
	}
	node.view(func(s coordinator.Machine) { answer = recall(s) })
	return answer, true, nil
}

// Sagas returns one page of the sagas.
func (m *Monitor) Sagas(ctx context.Context, request *api.ListSagasRequest) (_ *api.ListSagasResponse, recalled bool, _ error) {
	return consult(ctx, m,
		func(ctx context.Context, n Node) (*api.ListSagasResponse, error) {
			return n.Service.ListSagas(ctx, request)
		},
		func(s coordinator.Machine) *api.ListSagasResponse { return s.Sagas().List(request, s.Now()) })
}

// Named is what goes by one name. A transaction and a saga may share it; each is nil if there is none.
type Named struct {
	Transaction *api.Answer
	Saga        *api.Saga
}

// Lookup finds what is on record under a name.
func (m *Monitor) Lookup(ctx context.Context, name string) (_ Named, recalled bool, _ error) {
	return consult(ctx, m,
		func(ctx context.Context, n Node) (Named, error) { return n.askName(ctx, name) },
		func(s coordinator.Machine) Named { return recallName(s, name) })
}

func (n Node) askName(ctx context.Context, name string) (named Named, _ error) {
	answer, err := n.Service.GetOutcome(ctx, &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Name{Name: name}})
	if err != nil {
		return named, err
	}
	if answer.GetOutcome() != api.Outcome_unknown {
		named.Transaction = answer
	}
	if named.Saga, err = n.Service.GetSaga(ctx, &api.GetSagaRequest{Name: name}); status.Code(err) == codes.NotFound {
		err = nil
	}
	return named, err
}

func recallName(s coordinator.Machine, name string) (named Named) {
	if decision := s.Lookup(&wire.Lookup{Name: name}).GetDecision(); decision != nil {
		named.Transaction = &api.Answer{Name: name, Outcome: rm.Decided(decision, false).Outcome,
			Cause: decision.GetRefusal().GetCause(), Reason: decision.GetRefusal().GetReason()}
	}
	if saga := s.Sagas().Get(name); saga != nil {
		named.Saga = sagas.Describe(saga, s.Now())
	}
	return named
}
