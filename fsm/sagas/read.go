package sagas

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A page of the list ends at whichever of these comes first. The second bounds
// how long a search for a rare state keeps the log waiting.
const (
	pageSagas   = 1000
	pageLookups = 100_000
)

// Reader is the sagas as a node reads them, at whichever feature level. [State] documents the methods.
type Reader interface {
	LeaderTerm() uint64
	Turns() uint64
	Awaits(turn uint64) bool
	Get(name string) *wire.Saga
	TurnsAfter(number uint64) iter.Seq[Turn]
	List(request *api.ListSagasRequest, now time.Duration) *api.ListSagasResponse
}

// Ended reports whether a saga is completed or compensated.
func Ended(p *wire.SagaProgress) bool {
	return p.GetPhase() == wire.SagaProgress_COMPLETED || p.GetPhase() == wire.SagaProgress_COMPENSATED
}

// owesCallback is for a saga that has ended.
func owesCallback(p *wire.SagaProgress) bool { return p.GetDue() || p.GetPauseEnds() != 0 }

// RetryOf returns the rules for the tries that a saga is at.
func RetryOf(start *wire.SagaStart, p *wire.SagaProgress) *wire.SagaPlan_Retry {
	if Ended(p) {
		return start.GetPlan().GetRetry()
	}
	return cmp.Or(start.GetPlan().GetSteps()[p.GetStep()].GetRetry(), start.GetPlan().GetRetry())
}

// LeaderTerm is the random id of the runner that last took over. It is no Raft term, and has no order.
func (s *State) LeaderTerm() uint64 { return s.runnerID }

// Turns is the number of the latest turn.
func (s *State) Turns() uint64 { return s.turns }

// Awaits reports whether a try is still wanted.
func (s *State) Awaits(turn uint64) bool {
	r, found := s.byTurn.Get(turn)
	return found && r.live.GetProgress().GetDue()
}

// Get returns a saga, or nil.
func (s *State) Get(name string) *wire.Saga {
	if r, found := s.find(name); found {
		return r.saga()
	}
	return nil
}

// Turn is what a saga has come to.
type Turn struct {
	Number uint64
	Name   string
	Ended  bool
	// Final is its state if this is its last turn, and otherwise empty.
	Final string
	// Due is the saga, if a try is to be made.
	Due *wire.Saga
}

// TurnsAfter yields, in order, the sagas whose turn is later than a given one.
// A reader that keeps its place thus looks only at what has changed.
func (s *State) TurnsAfter(number uint64) iter.Seq[Turn] {
	return func(yield func(Turn) bool) {
		s.byTurn.Ascend(number+1, func(_ uint64, r *record) bool {
			turn := Turn{Number: r.turn, Name: r.name, Ended: r.live == nil || Ended(r.live.GetProgress())}
			if r.live.GetProgress().GetDue() {
				turn.Due = r.live
			} else if r.live == nil {
				turn.Final = r.state.String()
			}
			return yield(turn)
		})
	}
}

// List returns one page.
func (s *State) List(request *api.ListSagasRequest, now time.Duration) *api.ListSagasResponse {
	page, lookups := &api.ListSagasResponse{Counts: map[string]uint64{}}, 0
	for i, count := range s.counts {
		page.Counts[states[i]] = count + s.archive.counts[i]
	}
	index, ended, limit := s.byName, &s.archive, limitOf(request)
	if wanted := request.GetState(); wanted != "" && wanted != api.SagaCompleted && wanted != api.SagaCompensated {
		if ended = (&archive{rows: fsm.NewMemoryStore()}); wanted == api.SagaStuck {
			index = s.stuck
		}
	}
	for r := range ended.with(index, max(request.GetPrefix(), request.GetAfter()+"\x00"), request.GetPrefix()) {
		if (request.GetState() == "" || request.GetState() == r.state.String()) && r.has(request.GetLabel()) {
			page.Sagas = append(page.Sagas, summarize(r.saga(), now))
		}
		if lookups++; lookups == pageLookups || len(page.GetSagas()) == limit {
			page.Next = r.name
			break
		}
	}
	return page
}

// Merge adds to a page those of some records, held elsewhere, that belong on it.
func Merge(page *api.ListSagasResponse, request *api.ListSagasRequest, others []*wire.Saga, now time.Duration) *api.ListSagasResponse {
	limit, added := limitOf(request), 0
	for _, other := range others {
		name, state := other.GetStart().GetName(), stateOf(other.GetProgress()).String()
		page.Counts[state]++
		within := strings.HasPrefix(name, request.GetPrefix()) && name > request.GetAfter() && (page.GetNext() == "" || name < page.GetNext())
		if within && added < limit && cmp.Or(request.GetState(), state) == state && len(request.GetLabel()) == 0 {
			page.Sagas, added = append(page.Sagas, summarize(other, now)), added+1
		}
	}
	slices.SortFunc(page.Sagas, func(a, b *api.Saga) int { return cmp.Compare(a.GetName(), b.GetName()) })
	if len(page.GetSagas()) >= limit {
		page.Sagas, page.Next = page.Sagas[:limit], page.Sagas[limit-1].GetName()
	}
	return page
}

func limitOf(request *api.ListSagasRequest) int {
	return int(min(pageSagas, cmp.Or(request.GetLimit(), pageSagas)))
}

// has reports whether a saga has all of the labels.
func (r *record) has(labels []string) bool {
	return !slices.ContainsFunc(labels, func(label string) bool {
		// Looking at the bytes first spares a search the unpacking of every saga.
		return r.live == nil && !bytes.Contains(r.packed, []byte(label)) || !slices.Contains(r.saga().GetStart().GetPlan().GetLabels(), label)
	})
}

// state is how a saga stands, as users see it.
type state uint8

const (
	running state = iota
	compensating
	completed
	compensated
	stuck
)

var states = [...]string{api.SagaRunning, api.SagaCompensating, api.SagaCompleted, api.SagaCompensated, api.SagaStuck}

func (s state) String() string { return states[s] }

func stateOf(p *wire.SagaProgress) state {
	switch phase := p.GetPhase(); {
	case phase == wire.SagaProgress_COMPLETED:
		return completed
	case phase == wire.SagaProgress_COMPENSATED:
		return compensated
	case p.GetStuck():
		return stuck
	case phase == wire.SagaProgress_BACKWARD:
		return compensating
	default:
		return running
	}
}

func summarize(saga *wire.Saga, now time.Duration) *api.Saga {
	start, p := saga.GetStart(), saga.GetProgress()
	summary := &api.Saga{Name: start.GetName(), Id: start.GetId(), State: stateOf(p).String(), FailedStep: p.GetFailedStep(),
		Reason: p.GetReason(), Error: p.GetError(), AgeMs: elapsedMs(p, now), NextTryMs: nextTryMs(saga, now)}
	if labels := start.GetPlan().GetLabels(); len(labels) > 0 {
		summary.Labels = make(map[string]string, len(labels))
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			summary.Labels[key] = value
		}
	}
	if m := (&move{SagaProgress: p, start: start}); p.GetPhase() == wire.SagaProgress_FORWARD {
		reservation := start.GetReservation() != nil
		summary.CannotCancel, summary.CannotFail = reservation || !m.reversible(), reservation || m.Acted || m.pastPivot()
	}
	switch step := start.GetPlan().GetSteps()[p.GetStep()]; {
	case !Ended(p):
		if summary.Step = step.GetName(); p.GetPhase() == wire.SagaProgress_FORWARD && !p.GetSteps()[p.GetStep()].GetSignalled() {
			summary.AwaitedSignal = step.GetSignal()
		}
	case owesCallback(p):
		summary.Callback = "pending"
	case start.GetPlan().GetCallback() != "":
		summary.Callback = "delivered"
	}
	return summary
}

var stepStates = [...]string{"pending", "running", "done", "failed", "compensating", "compensated"}

// Describe is a saga as users see it.
func Describe(saga *wire.Saga, now time.Duration) *api.Saga {
	description := summarize(saga, now)
	for i, mark := range saga.GetProgress().GetSteps() {
		description.Steps = append(description.Steps, &api.SagaStep{Name: saga.GetStart().GetPlan().GetSteps()[i].GetName(),
			State: stepStates[mark.GetState()], Tries: mark.GetTries(), CompensationTries: mark.GetCompensationTries(),
			Result: mark.GetResult(), Error: mark.GetError(), Resolved: mark.GetResolved() != 0})
		setTimes(description.Steps[i], mark, description.GetAgeMs())
	}
	return description
}

// Reversible reports whether a time-out would make a saga compensate.
func Reversible(saga *wire.Saga) bool {
	return (&move{SagaProgress: saga.GetProgress(), start: saga.GetStart()}).reversible()
}

// ResolvesAction reports whether a resolve would give a saga's current action its result.
func ResolvesAction(saga *wire.Saga, request *api.SteerSagaRequest) bool {
	m := &move{SagaProgress: saga.GetProgress(), start: saga.GetStart()}
	return m.Phase == wire.SagaProgress_FORWARD && m.failing() && !m.resolvedBy(request.GetNonce()) && !request.GetFailed() &&
		!request.GetCompensation() && (request.GetStep() == "" || request.GetStep() == m.step().GetName())
}
