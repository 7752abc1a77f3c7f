package service

import (
	"context"
	"errors"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/fsm/roster"
	"github.com/decree/decree/internal/rm"
	"github.com/decree/decree/internal/rm/kv"
	"github.com/decree/decree/internal/txnmgr"
	"github.com/decree/decree/internal/wire"
)

// GetOutcome implements api.DecreeServer.
func (s *Service) GetOutcome(ctx context.Context, request *api.GetOutcomeRequest) (*api.Answer, error) {
	lookup := &wire.Lookup{Name: request.GetName(), Body: request.GetFingerprint()}
	if request.GetTransaction() != "" {
		id, err := parseListed(request.GetTransaction())
		if err != nil {
			return nil, err
		}
		lookup.Attempts = []*wire.Id{id.Wire()}
	} else if request.GetName() == "" {
		return nil, invalid(errors.New("give a name or a transaction"))
	}
	if err := api.ValidateName(request.GetName()); err != nil {
		return nil, invalid(err)
	}
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	switch ruling, err := s.manager.Lookup(ctx, lookup); {
	case err != nil:
		return nil, unavailable(err)
	case len(ruling.GetAttempts()) > 0:
		return answerOf(txnmgr.ResultOf(ruling.GetAttempts()[0]), ruling.GetAttempts()[0].GetName()), nil
	case ruling.GetDecision().GetRefusal().GetCause() == api.Cause_name_reused:
		return nil, nameReused(request.GetName())
	case ruling.GetDecision() != nil:
		return answerOf(rm.Decided(ruling.GetDecision(), false), request.GetName()), nil
	default:
		return answerOf(rm.Unknown(&wire.Refusal{Cause: api.Cause_no_record,
			Reason: "no outcome is on record under this name: it never arrived, is still under way, or is past its retention",
		}), request.GetName()), nil
	}
}

// Locate implements api.DecreeServer.
func (s *Service) Locate(_ context.Context, request *api.LocateRequest) (*api.Location, error) {
	if err := api.ValidateKey(request.GetKey()); err != nil {
		return nil, invalid(err)
	}
	shard := s.Store.Locate(request.GetKey()).GetGroup()
	return &api.Location{Key: request.GetKey(), Slot: kv.Slot(request.GetKey()),
		Shard: shard, Nodes: roster.Nodes(roster.Seats(roster.Seating(s.Router.Roster(), shard)))}, nil
}
