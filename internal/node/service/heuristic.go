package service

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
)

// FinishHeld implements api.DecreeServer.
func (s *resources) FinishHeld(ctx context.Context, request *api.FinishHeldRequest) (*api.FinishHeldResponse, error) {
	id, err := ParseListed(request.GetTransaction())
	if err != nil {
		return nil, err
	}
	if request.GetVerdict() != api.Verdict_commit && request.GetVerdict() != api.Verdict_roll_back {
		return nil, invalid(errors.New("the verdict must be commit or roll_back"))
	}
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	held, err := s.held(ctx, id)
	if err != nil {
		return nil, unavailable(err)
	}
	if len(held) == 0 {
		return nil, status.Error(codes.FailedPrecondition, "no branch of that transaction is held; see decree txns")
	}
	for _, each := range held {
		if err := each.resource.Finish(ctx, each.id, rm.Outcome{Commit: request.GetVerdict() == api.Verdict_commit}); err != nil {
			return nil, unsettled(err)
		}
	}
	return &api.FinishHeldResponse{}, nil
}

type heldBranch struct {
	resource database.Resource
	id       fsm.BranchID
}

func (s *resources) held(ctx context.Context, id fsm.ID) (held []heldBranch, _ error) {
	attempt, err := s.manager.Attempt(ctx, id)
	if err != nil {
		return nil, err
	}
	if _, err := s.catalog.Refresh(ctx); err != nil {
		return nil, err
	}
	var silent error // a database that is down must not keep another's branch from its end
	for _, resource := range s.catalog.Bound() {
		if !coordinator.InDoubt(resource.Primary, id) {
			continue
		}
		listing, cancel := brief(ctx)
		branches, err := resource.Prepared(listing)
		cancel()
		silent = cmp.Or(silent, err)
		for _, branch := range branches {
			if branch.ID.Attempt == id && coordinator.Held(attempt, resource.Primary, branch.ID) {
				held = append(held, heldBranch{resource, branch.ID})
			}
		}
	}
	if len(held) == 0 {
		return nil, silent
	}
	return held, nil
}

// DismissHeuristics implements api.DecreeServer.
func (s *resources) DismissHeuristics(ctx context.Context, request *api.DismissHeuristicsRequest) (*api.DismissHeuristicsResponse, error) {
	id, err := ParseListed(request.GetTransaction())
	if err != nil {
		return nil, err
	}
	return &api.DismissHeuristicsResponse{}, s.administer(ctx, &wire.Command{Kind: &wire.Command_Dismiss{Dismiss: &wire.Dismiss{Attempt: id.Wire()}}})
}
