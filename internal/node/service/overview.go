package service

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/capacity"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
	"github.com/decree/decree/rm/tcc"
	"github.com/decree/decree/txnmgr"
)

// overviews is the part that asks every participant how it stands.
type overviews struct {
	*base
	manager  *txnmgr.Manager
	catalog  *database.Catalog
	services tcc.Services
}

// surveyTimeout is how long an overview waits for a group: about one election.
const surveyTimeout = 1500 * time.Millisecond

// standing is what one group or resource said of itself.
type standing struct {
	name     string
	answered bool
	prepared []rm.Branch
	leader   string        // of a group
	survey   *wire.Survey  // of a group
	database api.Database  // of a resource
	primary  *wire.Primary // of a resource
}

// overview is the whole cluster at about one moment.
type overview struct {
	groups, resources []standing
	services          standing
	heuristics        []*wire.Audit
	moreHeuristics    uint32
}

func brief(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, _ := ctx.Deadline()
	return context.WithTimeout(ctx, min(surveyTimeout, time.Until(deadline)/3))
}

func (s *overviews) overview(ctx context.Context) overview {
	placements := s.router.Roster().GetGroups()
	o := overview{groups: make([]standing, len(placements))}
	first, cancel := brief(ctx)
	defer cancel()
	var calls sync.WaitGroup
	for i, placement := range placements {
		calls.Go(func() {
			survey, leader, err := s.router.Survey(first, placement.GetGroup())
			o.groups[i] = standing{name: placement.GetGroup(), answered: err == nil,
				prepared: rm.BranchesOf(survey.GetPrepared()), leader: leader, survey: survey}
		})
	}
	calls.Go(func() {
		prepared, _ := s.services.Prepared(first) // it fails only if the coordinator does, which shows by itself
		o.services = standing{name: tcc.Name, answered: true, prepared: prepared}
	})
	reply, _ := s.catalog.Refresh(first) // without it, the resources as last heard
	resources := s.catalog.All()
	o.heuristics, o.moreHeuristics, o.resources = reply.GetHeuristics(), reply.GetMoreHeuristics(), make([]standing, len(resources))
	second, cancel := brief(ctx)
	defer cancel()
	for i, resource := range resources {
		calls.Go(func() {
			prepared, err := resource.Prepared(second)
			o.resources[i] = standing{name: resource.Name(), answered: err == nil, prepared: prepared,
				database: resource.Binding.GetDatabase(), primary: resource.Primary}
		})
	}
	calls.Wait()
	return o
}

// GetStatus implements api.DecreeServer.
func (s *overviews) GetStatus(ctx context.Context, _ *api.GetStatusRequest) (*api.Status, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	members := s.router.Roster()
	var descriptions map[string]*wire.Description
	var calls sync.WaitGroup
	calls.Go(func() { descriptions = membership.DescribeAll(ctx, members, s.describe) })
	o := s.overview(ctx)
	calls.Wait()

	room := capacity.Assess(members, descriptions)
	result := &api.Status{Disks: room.Disks, Warnings: room.Warnings, Cluster: s.clusterConfig.GetCluster(), Node: s.node, Heuristics: uint32(len(o.heuristics)) + o.moreHeuristics}
	for i, replicaSet := range members.GetGroups() {
		g := o.groups[i]
		group := cmp.Or(room.Groups[g.name], &api.Group{})
		if group.Name, group.Leader = g.name, g.leader; g.answered {
			group.HistoryBytes = g.survey.GetHistory()
			group.UsedBytes, group.QuotaBytes, group.Names = g.survey.GetUsed(), g.survey.GetQuota(), g.survey.GetNames()
		}
		for _, node := range roster.Nodes(roster.Assignments(replicaSet)) {
			group.Replicas = append(group.Replicas, &api.Replica{Node: node, Reachable: descriptions[node] != nil, Lag: lag(descriptions, node, g.name)})
		}
		result.Groups = append(result.Groups, group)
		result.InDoubt += uint32(len(g.prepared))
	}
	result.InDoubt += uint32(len(o.services.prepared))
	for _, r := range o.resources {
		resource := &api.ResourceStatus{Name: r.name, Database: r.database, Reachable: r.answered, InDoubt: uint32(len(r.prepared))}
		for _, branch := range r.prepared {
			resource.OldestMs = max(resource.GetOldestMs(), s.ageMs(branch.Age))
		}
		result.Resources = append(result.Resources, resource)
		result.InDoubt += resource.GetInDoubt()
	}
	return result, nil
}

// ListTransactions implements api.DecreeServer.
func (s *overviews) ListTransactions(ctx context.Context, _ *api.ListTransactionsRequest) (*api.ListTransactionsResponse, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	response, o := &api.ListTransactionsResponse{}, s.overview(ctx)
	byID := map[fsm.ID]*api.Transaction{}
	now := s.clock.Estimate() // one for all, or those of about one age would swap places from list to list
	note := func(id fsm.ID, age time.Duration) *api.Transaction {
		if byID[id] == nil {
			byID[id] = &api.Transaction{Id: formatOpen(txnmgr.Open{ID: id, Age: max(0, age)}), State: "unknown",
				AgeMs: wire.Capped((now - age).Milliseconds()), WaitsFor: []string{"the coordinator"}}
		}
		return byID[id]
	}
	type place struct {
		primary *wire.Primary
		branch  fsm.BranchID
	}
	var ids []*wire.Id
	listed := map[fsm.ID][]place{}
	for _, participant := range slices.Concat(o.groups[1:], o.resources, []standing{o.services}) {
		if !participant.answered {
			response.Unreachable = append(response.Unreachable, participant.name)
		}
		for _, branch := range participant.prepared {
			t := note(branch.ID.Attempt, branch.Age)
			t.InDoubt = append(t.InDoubt, participant.name)
			listed[branch.ID.Attempt] = append(listed[branch.ID.Attempt], place{participant.primary, branch.ID})
			ids = append(ids, branch.ID.Attempt.Wire())
		}
	}
	ctx, cancel := brief(ctx)
	defer cancel()
	attempts, err := s.manager.Attempts(ctx, ids, true)
	if err != nil {
		response.Unreachable = append(response.Unreachable, route.Coordinator)
	}
	for _, attempt := range attempts {
		// A commit that no listing shows is at least as old as its id's expiry.
		id := fsm.IDOf(attempt.GetId())
		t := note(id, cmp.Or(time.Duration(attempt.GetAge()), id.Expires))
		if explain(t, attempt, response.GetUnreachable()); attempt.GetAge() != 0 {
			t.Id = formatOpen(txnmgr.Open{ID: id, Age: time.Duration(attempt.GetAge())}) // as Begin gave it; a reservation's age is its own
		}
		if slices.ContainsFunc(listed[id], func(p place) bool { return coordinator.Held(attempt, p.primary, p.branch) }) {
			t.State, t.WaitsFor = api.StateHeld, []string{"an operator"}
		}
	}
	maps.DeleteFunc(byID, func(_ fsm.ID, t *api.Transaction) bool { return len(t.GetWaitsFor()) == 0 })
	response.Transactions = slices.SortedFunc(maps.Values(byID), func(a, b *api.Transaction) int {
		return cmp.Or(cmp.Compare(b.GetAgeMs(), a.GetAgeMs()), cmp.Compare(a.GetId(), b.GetId()))
	})
	for _, audit := range o.heuristics {
		heuristic := &api.Heuristic{Transaction: fsm.IDOf(audit.GetBranch().GetAttempt()).String(),
			Name: audit.GetName(), Resource: audit.GetResource(), Outcome: api.Outcome_aborted, Kind: audit.GetKind()}
		if audit.GetCommit() {
			heuristic.Outcome = api.Outcome_committed
		}
		response.Heuristics = append(response.Heuristics, heuristic)
	}
	return response, nil
}

// explain says what a transaction's record means for those who wait for it.
func explain(t *api.Transaction, attempt *wire.Attempt, unreachable []string) {
	t.Name = cmp.Or(attempt.GetName(), attempt.GetStaged().GetName())
	switch attempt.GetState() {
	case wire.Attempt_ABSENT:
		t.State, t.WaitsFor = "undecided", []string{"its driver"}
	case wire.Attempt_OPEN:
		if t.State, t.WaitsFor = "open", []string{"its owner"}; attempt.GetStaged() != nil {
			t.State, t.WaitsFor = "undecided", []string{"its driver"}
		}
	case wire.Attempt_COMMITTED:
		t.State, t.WaitsFor = "committed", slices.Clone(t.GetInDoubt())
		for _, vote := range attempt.GetVotes() {
			if name := vote.GetParticipant(); slices.Contains(unreachable, name) && !slices.Contains(t.GetWaitsFor(), name) {
				t.WaitsFor = append(t.WaitsFor, name)
			}
		}
	default:
		t.State, t.WaitsFor = "aborted", t.GetInDoubt() // if forgotten too, since it is still prepared
	}
}
