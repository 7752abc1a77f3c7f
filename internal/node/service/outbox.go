package service

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/outbox"
	"github.com/decree/decree/internal/wire"
)

func (s *Service) askRelays(ctx context.Context, call *wire.OutboxCall) (*wire.OutboxAnswer, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	result, doubt, err := s.Router.Change(ctx, outbox.Call(call))
	switch objection := result.GetOutbox().GetObjection(); {
	case err != nil && call.GetList():
		return nil, unavailable(err)
	case err != nil:
		return nil, unsettled(err)
	case objection != "" && doubt != nil:
		return nil, maybeDone(doubt, objection)
	case objection == coordinator.NoSuchRelay(call.GetRemove()+call.GetRetry().GetRelay()+call.GetDeadLetter().GetRelay()):
		return nil, status.Error(codes.NotFound, objection)
	case objection != "":
		return nil, status.Error(codes.FailedPrecondition, objection)
	}
	return result.GetOutbox(), nil
}

// AddRelay implements api.DecreeServer.
func (s *Service) AddRelay(ctx context.Context, request *api.AddRelayRequest) (*api.AddRelayResponse, error) {
	plan, err := outbox.PlanOf(request)
	if err != nil {
		return nil, invalid(err)
	}
	_, err = s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_Add_{Add: &wire.OutboxCall_Add{Plan: plan, Force: request.GetForce()}}})
	return &api.AddRelayResponse{}, err
}

// RemoveRelay implements api.DecreeServer.
func (s *Service) RemoveRelay(ctx context.Context, request *api.RemoveRelayRequest) (*api.RemoveRelayResponse, error) {
	if err := api.ValidateName(request.GetName()); err != nil {
		return nil, invalid(err)
	}
	_, err := s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_Remove{Remove: request.GetName()}})
	return &api.RemoveRelayResponse{}, err
}

// ListRelays implements api.DecreeServer.
func (s *Service) ListRelays(ctx context.Context, _ *api.ListRelaysRequest) (*api.ListRelaysResponse, error) {
	answer, err := s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_List{List: true}})
	if err != nil {
		return nil, err
	}
	return &api.ListRelaysResponse{Relays: answer.GetRelays(), Unrelayed: outbox.Unrelayed(ctx, s.Router, s.Store, answer.GetRelays())}, nil
}

// RetryEvents implements api.DecreeServer.
func (s *Service) RetryEvents(ctx context.Context, request *api.RetryEventsRequest) (*api.RetryEventsResponse, error) {
	if err := checkEvent(request.GetRelay(), request.GetEvent()); err != nil {
		return nil, err
	}
	answer, err := s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_Retry{Retry: request}})
	return &api.RetryEventsResponse{Retried: answer.GetRetried()}, err
}

// DeadLetterEvent implements api.DecreeServer.
func (s *Service) DeadLetterEvent(ctx context.Context, request *api.DeadLetterEventRequest) (*api.DeadLetterEventResponse, error) {
	if err := checkEvent(request.GetRelay(), request.GetEvent()); err != nil {
		return nil, err
	}
	answer, err := s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_DeadLetter{DeadLetter: request}})
	return &api.DeadLetterEventResponse{Place: answer.GetPlace()}, err
}

func checkEvent(relay, id string) error {
	if err := api.ValidateName(relay); err != nil {
		return invalid(err)
	}
	if len(id) > api.MaxEventLabelBytes {
		return invalid(errors.New("the event's id is longer than any that the list of relays shows"))
	}
	return nil
}

// diagnoseRelays has a node check every relay. One that is down, or has no replica of the coordinator, runs none.
func (s *Service) diagnoseRelays(ctx context.Context, node string) []*api.Finding {
	result, _ := s.Router.CallNode(ctx, node, outbox.Call(&wire.OutboxCall{Kind: &wire.OutboxCall_Diagnose{Diagnose: true}}))
	return result.GetOutbox().GetFindings()
}

// diagnoseUnrelayed finds nothing while the coordinator has no leader to list the relays.
func (s *Service) diagnoseUnrelayed(ctx context.Context) []*api.Finding {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	list, _ := s.ListRelays(ctx, &api.ListRelaysRequest{})
	return outbox.DiagnoseUnrelayed(list.GetUnrelayed(), s.Node)
}
