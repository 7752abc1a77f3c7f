package service

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// surveyTimeout is how long an overview waits for a group: about one election.
const surveyTimeout = 1500 * time.Millisecond

// GetOutcome implements api.DecreeServer.
func (s *Service) GetOutcome(ctx context.Context, request *api.GetOutcomeRequest) (*api.Answer, error) {
	lookup := &wire.Lookup{Name: request.GetName()}
	if request.GetTransaction() != "" {
		t, err := parseOpen(request.GetTransaction())
		if err != nil {
			return nil, err
		}
		lookup.Attempts = []*wire.Id{t.ID.Wire()}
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
	placement := s.Store.Locate(request.GetKey())
	return &api.Location{Key: request.GetKey(), Slot: kv.Slot(request.GetKey()),
		Shard: placement.GetGroup(), Nodes: placement.GetNodes()}, nil
}

// surveyed is a group and its leader's survey, which is nil if none answered.
type surveyed struct {
	*wire.Placement
	survey *wire.Survey
	leader string
}

func (s *Service) survey(ctx context.Context, groups []*wire.Placement) []surveyed {
	limit := surveyTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	all := make([]surveyed, len(groups))
	var calls sync.WaitGroup
	for i, placement := range groups {
		all[i].Placement = placement
		calls.Go(func() { all[i].survey, all[i].leader, _ = s.Router.Survey(ctx, placement.GetGroup()) })
	}
	calls.Wait()
	return all
}

// GetStatus implements api.DecreeServer.
func (s *Service) GetStatus(ctx context.Context, _ *api.GetStatusRequest) (*api.Status, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	plan := s.Charter.GetPlan()
	descriptions := make([]*wire.Description, len(plan.GetNodes()))
	var calls sync.WaitGroup
	for i, node := range plan.GetNodes() {
		calls.Go(func() { descriptions[i], _ = s.Describe(ctx, node) }) // nil shows as unreachable
	}
	groups := s.survey(ctx, route.Groups(plan))
	calls.Wait()

	result := &api.Status{Cluster: s.Charter.GetCluster(), Node: s.Node}
	for _, g := range groups {
		group := &api.Group{Name: g.GetGroup(), Leader: g.leader, UsedBytes: g.survey.GetUsed(), QuotaBytes: plan.GetQuota()}
		var furthest uint64
		for _, description := range descriptions {
			furthest = max(furthest, description.GetApplied()[g.GetGroup()])
		}
		for _, node := range g.GetNodes() {
			replica := &api.Replica{Node: node}
			if description := descriptions[slices.Index(plan.GetNodes(), node)]; description != nil {
				replica.Reachable, replica.Lag = true, furthest-description.GetApplied()[g.GetGroup()]
			}
			group.Replicas = append(group.Replicas, replica)
		}
		result.Groups = append(result.Groups, group)
		result.InDoubt += uint32(len(g.survey.GetPrepared()))
	}
	return result, nil
}

var stateWords = map[wire.Attempt_State]string{
	wire.Attempt_ABSENT: "undecided", wire.Attempt_OPEN: "open", wire.Attempt_COMMITTED: "committed",
	wire.Attempt_ABORTED: "aborted", wire.Attempt_FORGOTTEN: "aborted", // it is still prepared somewhere
}

// ListTransactions implements api.DecreeServer.
func (s *Service) ListTransactions(ctx context.Context, _ *api.ListTransactionsRequest) (*api.ListTransactionsResponse, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	response := &api.ListTransactionsResponse{}
	byID := map[fsm.ID]*api.Transaction{}
	lookup := &wire.Lookup{Open: true}
	note := func(id *wire.Id, age int64) *api.Transaction {
		t := txnmgr.Open{ID: fsm.IDOf(id), Age: time.Duration(age)}
		if byID[t.ID] == nil {
			byID[t.ID] = &api.Transaction{Id: formatOpen(t), State: "unknown", AgeMs: uint32(max(0, s.clock.Estimate()-t.Age).Milliseconds())}
		}
		return byID[t.ID]
	}
	for _, g := range s.survey(ctx, s.Charter.GetPlan().GetShards()) {
		if g.survey == nil {
			response.Unreachable = append(response.Unreachable, g.GetGroup())
		}
		for _, branch := range g.survey.GetPrepared() {
			t := note(branch.GetId().GetAttempt(), branch.GetAge())
			t.InDoubt = append(t.InDoubt, g.GetGroup())
			lookup.Attempts = append(lookup.Attempts, branch.GetId().GetAttempt())
		}
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	ruling, err := s.manager.Lookup(ctx, lookup)
	if err != nil {
		response.Unreachable = append(response.Unreachable, route.Coordinator)
	}
	for _, attempt := range ruling.GetAttempts() {
		t := note(attempt.GetId(), attempt.GetAge())
		t.Name, t.State = attempt.GetName(), stateWords[attempt.GetState()]
	}
	response.Transactions = slices.SortedFunc(maps.Values(byID), func(a, b *api.Transaction) int {
		return cmp.Or(cmp.Compare(b.GetAgeMs(), a.GetAgeMs()), cmp.Compare(a.GetId(), b.GetId()))
	})
	return response, nil
}
