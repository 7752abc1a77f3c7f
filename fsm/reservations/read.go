package reservations

import (
	"iter"

	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// Reader is the reservations as a node reads them, at whichever feature level. [State] documents the methods.
type Reader interface {
	Get(name string) *wire.Saga
	Awaits(turn uint64) bool
	TurnsAfter(number uint64) iter.Seq[sagas.Turn]
	Reservations() []*wire.SagaAnswer_Reservation
}

// Undecided reports whether a reservation, which may be nil, waits for its verdict.
func Undecided(r *wire.Saga) bool { return r.GetProgress().GetPhase() == wire.SagaProgress_HELD }

// Get returns a reservation, or nil.
func (s *State) Get(name string) *wire.Saga {
	r, _ := s.byName.Get(name)
	return r
}

// Awaits reports whether a try is still wanted.
func (s *State) Awaits(turn uint64) bool {
	r, _ := s.byTurn.Get(turn)
	return r.GetProgress().GetDue()
}

// TurnsAfter yields, in order, the reservations whose turn is later than a given one.
func (s *State) TurnsAfter(number uint64) iter.Seq[sagas.Turn] {
	return func(yield func(sagas.Turn) bool) {
		s.byTurn.Ascend(number+1, func(number uint64, r *wire.Saga) bool {
			turn := sagas.Turn{Number: number, Name: r.GetStart().GetName()}
			if r.GetProgress().GetDue() {
				turn.Due = r
			}
			return yield(turn)
		})
	}
}

// Reservations lists those whose Confirm or Cancel is not yet acknowledged.
func (s *State) Reservations() (all []*wire.SagaAnswer_Reservation) {
	for _, r := range s.All() {
		all = append(all, &wire.SagaAnswer_Reservation{Branch: r.GetStart().GetReservation(), Started: r.GetProgress().GetStarted(), Told: !Undecided(r)})
	}
	return all
}

// All lists the reservations by name.
func (s *State) All() []*wire.Saga { return s.byName.Values() }
