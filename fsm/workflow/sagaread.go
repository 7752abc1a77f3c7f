package workflow

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// Runner is the number that the sagas' runner has last logged.
func (s *State) Runner() uint64 { return s.runner }

// SagaTotals tells whether any saga has work left, and how many have ever ended here, by either end.
func (s *State) SagaTotals() (busy bool, completed, compensated uint64) {
	return unfinished(s.sagas) > 0 || s.calls.Len() > 0, s.sagas.GetCompleted(), s.sagas.GetCompensated()
}

// CallsAfter yields, in order, the turns after a given one in which a try is due, each with its saga's name.
// A reader that keeps its place thus looks only at what has changed.
func (s *State) CallsAfter(turn uint64) iter.Seq2[uint64, string] {
	return func(yield func(uint64, string) bool) {
		if s.parking == "" {
			s.calls.Ascend(turn+1, func(turn uint64, name string) bool { return yield(turn, name[len(api.SagaPrefix):]) })
		}
	}
}

// Awaits reports whether the try of a turn is still wanted.
func (s *State) Awaits(turn uint64) bool {
	_, due := s.calls.Get(turn)
	return due && s.parking == ""
}

// Saga returns one with its results and an outline of its definition, or nil.
func (s *State) Saga(name string) *wire.Saga { return s.withResults(s.run(api.SagaPrefix + name)) }

// Defined returns a saga that has work left with its whole definition, or nil. It has the results if a call may need them.
func (s *State) Defined(name string) *wire.Saga {
	run := s.run(api.SagaPrefix + name)
	if run.GetDefinitionBytes() == 0 {
		return nil
	}
	row, saga := s.rows.Get(definitionKey(api.SagaPrefix+name)), run.GetSaga()
	if sagas.Ended(saga.GetProgress()) || bytes.Contains(row, []byte("${")) {
		saga = s.withResults(run)
	}
	return &wire.Saga{Start: decode[wire.SagaStart](row), Progress: saga.GetProgress()}
}

// withResults takes a run that may be nil.
func (s *State) withResults(run *wire.Run) *wire.Saga {
	if run.GetSaga() == nil {
		return nil
	}
	saga := sagas.Copy(run.GetSaga())
	for _, mark := range saga.GetProgress().GetSteps() {
		if mark.GetRecord() != 0 {
			for _, event := range decode[wire.RunEvents](s.rows.Get(recordKey(historyOf(run), mark.GetRecord()))).GetEvents() {
				mark.Result = cmp.Or(mark.GetResult(), event.GetValue())
			}
		}
	}
	return saga
}

// ListSagas answers a valid request for this shard.
func (s *State) ListSagas(request *api.ListSagasRequest, now time.Duration) *api.ListSagasResponse {
	page, limit := sagas.NewPage(), sagas.Limit(request)
	var prefixes []string
	matching := uint64(0)
	for _, state := range api.SagaStates {
		count := s.sagas.GetStates()[stateNumber(state)]
		if page.Counts[state] = count; count > 0 && cmp.Or(request.GetState(), state) == state {
			prefixes, matching = append(prefixes, sagaStatePrefix(state)), matching+count
		}
	}
	look := limit
	if labels := request.GetLabel(); len(labels) > 0 {
		if look = rowsPerView; matching > fewRuns {
			prefixes = []string{s.rarest(fsm.Map(slices.Values(labels), sagaLabelPrefix))}
		}
	}
	const pastAnyName = "\xff" // which no UTF-8 has
	names := s.merged(prefixes, max(request.GetPrefix(), request.GetAfter()+"\x00"), request.GetPrefix()+pastAnyName, look+1)
	for i, name := range names {
		if i == look || len(page.GetSagas()) == limit {
			page.Next = names[i-1]
			break
		}
		if saga := s.run(api.SagaPrefix + name).GetSaga(); sagas.Matches(saga, request) {
			page.Sagas = append(page.Sagas, sagas.Summarize(saga, now))
		}
	}
	return page
}

// UnfinishedSaga returns the name of a saga that has not ended, if a row's key shows one.
func UnfinishedSaga(key string) (name string, found bool) {
	for _, state := range [...]string{api.SagaRunning, api.SagaCompensating, api.SagaStuck} {
		if name, found = strings.CutPrefix(key, sagaStatePrefix(state)); found {
			break
		}
	}
	return name, found
}
