package service

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/txnmgr"
)

// Recall completes a list for which some groups did not answer, from this
// node's own replicas: the branches that they hold, by participant, and the
// coordinator's records. Those may be behind, so it believes only an outcome.
func (s *overviews) Recall(ctx context.Context, list *api.ListTransactionsResponse, prepared map[string][]rm.Branch, records func(*wire.Lookup) *wire.CoordinatorAnswer) {
	byID, lookup := map[fsm.ID]*api.Transaction{}, &wire.Lookup{}
	for _, t := range list.GetTransactions() {
		if open, err := parseOpen(t.GetId()); err == nil {
			byID[open.ID] = t
		}
	}
	for _, participant := range slices.Sorted(maps.Keys(prepared)) {
		for _, branch := range prepared[participant] {
			t := byID[branch.ID.Attempt]
			if t == nil {
				t = &api.Transaction{Id: formatOpen(txnmgr.Open{ID: branch.ID.Attempt, Age: max(0, branch.Age)}),
					State: "unknown", AgeMs: s.ageMs(branch.Age)}
				byID[branch.ID.Attempt], list.Transactions = t, append(list.Transactions, t)
			}
			t.InDoubt = append(t.InDoubt, participant)
		}
	}
	for id := range byID {
		lookup.Attempts = append(lookup.Attempts, id.Wire())
	}
	var attempts []*wire.Attempt
	leaderless := slices.Contains(list.GetUnreachable(), route.Coordinator)
	if !leaderless {
		var err error
		attempts, err = s.manager.Attempts(ctx, lookup.GetAttempts(), false)
		leaderless = err != nil
	}
	if leaderless {
		attempts = records(lookup).GetAttempts()
	}
	for _, attempt := range attempts {
		t, state := byID[fsm.IDOf(attempt.GetId())], attempt.GetState()
		if state == wire.Attempt_COMMITTED || state == wire.Attempt_ABORTED {
			explain(t, attempt, list.GetUnreachable())
		}
		t.Name = cmp.Or(t.GetName(), attempt.GetName())
	}
	for _, t := range byID {
		if len(t.GetWaitsFor()) == 0 && leaderless {
			t.WaitsFor = []string{"the coordinator"}
		} else if len(t.GetWaitsFor()) == 0 {
			t.WaitsFor = t.GetInDoubt()
		}
	}
	slices.SortStableFunc(list.GetTransactions(), func(a, b *api.Transaction) int { return cmp.Compare(b.GetAgeMs(), a.GetAgeMs()) })
}
