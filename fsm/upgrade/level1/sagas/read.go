package sagas

import (
	"cmp"
	"iter"
	"strings"
	"time"

	"github.com/decree/decree/api"
	present "github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// A page of the list ends at whichever of these comes first. The second bounds
// how long a search for a rare state keeps the log waiting.
const (
	pageSagas   = 1000
	pageLookups = 100_000
)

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

// LeaderTerm is the number of the runner that last took over.
func (s *State) LeaderTerm() uint64 { return s.leaderTerm }

// Turns is the number of the latest turn.
func (s *State) Turns() uint64 { return s.turns }

// Awaits reports whether a try is still wanted.
func (s *State) Awaits(turn uint64) bool {
	r, found := s.byTurn.Get(turn)
	return found && r.live.GetProgress().GetDue()
}

// Held reports whether a reservation waits for its verdict.
func (s *State) Held(name string) bool {
	r, found := s.byName.Get(name)
	return found && r.live.GetProgress().GetPhase() == wire.SagaProgress_HELD
}

// Get returns a saga, or nil.
func (s *State) Get(name string) *wire.Saga {
	if r, found := s.byName.Get(name); found {
		return r.saga()
	}
	return nil
}

// TurnsAfter yields, in order, the sagas whose turn is later than a given one.
// A reader that keeps its place thus looks only at what has changed.
func (s *State) TurnsAfter(number uint64) iter.Seq[present.Turn] {
	return func(yield func(present.Turn) bool) {
		s.byTurn.Ascend(number+1, func(_ uint64, r *record) bool {
			turn := present.Turn{Number: r.turn, Name: r.name, Ended: r.live == nil || Ended(r.live.GetProgress())}
			if r.live.GetProgress().GetDue() {
				turn.Due = r.live
			} else if r.live == nil {
				turn.Final = r.state.String()
			}
			return yield(turn)
		})
	}
}

// Reservations lists those whose Confirm or Cancel is not yet acknowledged.
func (s *State) Reservations() (all []*wire.SagaAnswer_Reservation) {
	s.byName.Ascend(api.ReservationPrefix, func(_ string, r *record) bool {
		branch := r.live.GetStart().GetReservation()
		if branch != nil {
			p := r.live.GetProgress()
			all = append(all, &wire.SagaAnswer_Reservation{Branch: branch, Started: p.GetStarted(), Told: p.GetPhase() != wire.SagaProgress_HELD})
		}
		return branch != nil
	})
	return all
}

// List returns one page.
func (s *State) List(request *api.ListSagasRequest, now time.Duration) *api.ListSagasResponse {
	page, lookups := &api.ListSagasResponse{Counts: map[string]uint64{}}, 0
	for i, count := range s.counts {
		page.Counts[states[i]] = count
	}
	index, limit := s.byName, int(min(pageSagas, cmp.Or(request.GetLimit(), pageSagas)))
	if request.GetState() == api.SagaStuck {
		index = s.stuck
	}
	index.Ascend(max(request.GetPrefix(), request.GetAfter()+"\x00"), func(name string, r *record) bool {
		if !strings.HasPrefix(name, request.GetPrefix()) {
			return false
		}
		if request.GetState() == "" || request.GetState() == r.state.String() {
			page.Sagas = append(page.Sagas, summarize(r.saga(), now))
		}
		if lookups++; lookups == pageLookups || len(page.GetSagas()) == limit {
			page.Next = name
		}
		return page.GetNext() == ""
	})
	return page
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
	switch {
	case !Ended(p):
		summary.Step = start.GetPlan().GetSteps()[p.GetStep()].GetName()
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
