package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/txnmgr"
)

// GetOutcome implements api.DecreeServer.
func (s *transactions) GetOutcome(ctx context.Context, request *api.GetOutcomeRequest) (*api.Answer, error) {
	if request.GetTransaction() != "" {
		return s.outcomeOfID(ctx, request.GetTransaction())
	}
	if request.GetName() == "" {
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
	switch decision, latest, err := s.manager.LookupName(ctx, request.GetName(), request.GetFingerprint()); {
	case err != nil:
		return nil, unavailable(err)
	case decision.GetRefusal().GetCause() == api.Cause_name_reused:
		return nil, nameReused(request.GetName())
	default:
		return s.OutcomeOfName(request.GetName(), decision, latest), nil
	}
}

func (s *transactions) outcomeOfID(ctx context.Context, text string) (*api.Answer, error) {
	id, err := ParseListed(text)
	if err != nil {
		return nil, err
	}
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	attempt, err := s.manager.Attempt(ctx, id)
	if err != nil {
		return nil, unavailable(err)
	}
	return s.OutcomeOfAttempt(attempt), nil
}

// OutcomeOfAttempt words an attempt's record.
func (s *base) OutcomeOfAttempt(attempt *wire.Attempt) *api.Answer {
	return s.answerOf(txnmgr.ResultOf(attempt), attempt.GetName())
}

// OutcomeOfName words what is on record under a name. While that is free the outcome is
// unknown, whatever became of the latest attempt: "aborted" would promise that none will commit.
func (s *base) OutcomeOfName(name string, decision *wire.Decision, latest *wire.Attempt) *api.Answer {
	if decision != nil {
		return s.answerOf(rm.Decided(decision, false), name)
	}
	answer, id := &api.Answer{Name: name, Outcome: api.Outcome_unknown, Cause: api.Cause_no_record}, fsm.IDOf(latest.GetId())
	switch refusal := latest.GetRefusal(); {
	case latest == nil:
		answer.Reason = "no outcome is on record under this name, so it is free; a request may be under way, or no longer on record"
	case refusal == nil:
		answer.LatestAttempt = &api.Attempt{Transaction: formatOpen(txnmgr.Open{ID: id, Age: time.Duration(latest.GetAge())}), Open: true}
		answer.Reason = "a transaction is still open under this name"
	default:
		answer.LatestAttempt = &api.Attempt{Transaction: id.String(), Cause: refusal.GetCause(), Reason: refusal.GetReason()}
		answer.Reason = fmt.Sprintf("its last attempt aborted (%v: %s); the name is still free, so another may commit", refusal.GetCause(), refusal.GetReason())
	}
	return answer
}

// Locate implements api.DecreeServer.
func (s *transactions) Locate(_ context.Context, request *api.LocateRequest) (*api.Location, error) {
	if err := api.ValidateKey(request.GetKey()); err != nil {
		return nil, invalid(err)
	}
	shard := s.store.Locate(request.GetKey())
	return &api.Location{Key: request.GetKey(), Slot: fsm.Slot(request.GetKey()),
		Shard: shard, Nodes: roster.Nodes(roster.Assignments(roster.ReplicaSet(s.router.Roster(), shard)))}, nil
}
