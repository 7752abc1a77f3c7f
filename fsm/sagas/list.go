package sagas

import (
	"cmp"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

const pageSagas = 1000

// Limit is the most sagas on a page.
func Limit(request *api.ListSagasRequest) int {
	return int(min(pageSagas, cmp.Or(request.GetLimit(), pageSagas)))
}

// NewPage returns one that has no sagas, and a count for each state.
func NewPage() *api.ListSagasResponse {
	page := &api.ListSagasResponse{Counts: map[string]uint64{}}
	for _, state := range api.SagaStates {
		page.Counts[state] = 0
	}
	return page
}

// Matches reports whether a saga, which may be nil, belongs in a list.
func Matches(saga *wire.Saga, request *api.ListSagasRequest) bool {
	start, state := saga.GetStart(), State(saga.GetProgress())
	return saga != nil && strings.HasPrefix(start.GetName(), request.GetPrefix()) && start.GetName() > request.GetAfter() && cmp.Or(request.GetState(), state) == state &&
		!slices.ContainsFunc(request.GetLabel(), func(label string) bool { return !slices.Contains(start.GetPlan().GetLabels(), label) })
}

// Merge puts several groups' answers to one request together.
func Merge(request *api.ListSagasRequest, pages ...*api.ListSagasResponse) *api.ListSagasResponse {
	all := NewPage()
	for _, page := range pages {
		all.Sagas = append(all.Sagas, page.GetSagas()...)
		for state, count := range page.GetCounts() {
			all.Counts[state] += count
		}
		// Behind the place where one group has stopped, the list would have gaps.
		if next := page.GetNext(); next != "" {
			all.Next = min(cmp.Or(all.GetNext(), next), next)
		}
	}
	all.Sagas = slices.DeleteFunc(all.Sagas, func(saga *api.Saga) bool { return all.GetNext() != "" && saga.GetName() > all.GetNext() })
	slices.SortFunc(all.Sagas, func(a, b *api.Saga) int { return cmp.Compare(a.GetName(), b.GetName()) })
	if limit := Limit(request); len(all.GetSagas()) >= limit {
		all.Sagas, all.Next = all.Sagas[:limit], all.Sagas[limit-1].GetName()
	}
	return all
}
