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
	"github.com/decree/decree/rm/kv"
)

// relays is the part about outboxes.
type relays struct {
	*base
	store *kv.Store
}

func (s *relays) askRelays(ctx context.Context, call *wire.OutboxCall) (*wire.OutboxAnswer, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	result, doubt, err := s.router.Change(ctx, outbox.Call(call))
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
func (s *relays) AddRelay(ctx context.Context, request *api.AddRelayRequest) (*api.AddRelayResponse, error) {
	plan, err := outbox.PlanOf(request)
	if err != nil {
		return nil, invalid(err)
	}
	_, err = s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_Add_{Add: &wire.OutboxCall_Add{Plan: plan, Force: request.GetForce()}}})
	return &api.AddRelayResponse{}, err
}

// RemoveRelay implements api.DecreeServer.
func (s *relays) RemoveRelay(ctx context.Context, request *api.RemoveRelayRequest) (*api.RemoveRelayResponse, error) {
	if err := api.ValidateName(request.GetName()); err != nil {
		return nil, invalid(err)
	}
	_, err := s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_Remove{Remove: request.GetName()}})
	return &api.RemoveRelayResponse{}, err
}

// ListRelays implements api.DecreeServer.
func (s *relays) ListRelays(ctx context.Context, _ *api.ListRelaysRequest) (*api.ListRelaysResponse, error) {
	answer, err := s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_List{List: true}})
	if err != nil {
		return nil, err
	}
	return &api.ListRelaysResponse{Relays: answer.GetRelays(), Unrelayed: outbox.Unrelayed(ctx, s.router, s.store, answer.GetRelays())}, nil
}

// RetryEvents implements api.DecreeServer.
func (s *relays) RetryEvents(ctx context.Context, request *api.RetryEventsRequest) (*api.RetryEventsResponse, error) {
	if err := checkEvent(request.GetRelay(), request.GetEvent()); err != nil {
		return nil, err
	}
	answer, err := s.askRelays(ctx, &wire.OutboxCall{Kind: &wire.OutboxCall_Retry{Retry: request}})
	return &api.RetryEventsResponse{Retried: answer.GetRetried()}, err
}

// DeadLetterEvent implements api.DecreeServer.
func (s *relays) DeadLetterEvent(ctx context.Context, request *api.DeadLetterEventRequest) (*api.DeadLetterEventResponse, error) {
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
