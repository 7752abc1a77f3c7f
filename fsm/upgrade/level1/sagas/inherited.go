package sagas

import (
	"math"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// forever is the end of a pause that only an operator ends.
const forever = math.MaxInt64

// Disown holds the sagas that a backup shows as under way, and drops the reservations that have no outcome.
func (s *State) Disown(undecided func(attempt fsm.ID) bool) {
	for _, r := range s.byName.Values() {
		start := r.live.GetStart()
		switch {
		case r.live == nil || Ended(r.live.GetProgress()):
		case start.GetReservation() == nil:
			m := s.move(r, Terms{})
			m.nextTurn()
			m.Inherited, m.PauseEnds, m.StepDeadline, m.Deadline, m.LeaderTerm = true, forever, 0, 0, 0
			m.Stuck, m.Error = true, "it was under way in the backup, and may have gone on; see what its services did, then retry or cancel it"
			m.save()
		case s.Held(r.name) && undecided(fsm.IDOf(start.GetReservation().GetAttempt())):
			s.unlink(r)
			s.byName.Delete(r.name)
		}
	}
}

// onHold reports whether an inherited saga still waits for its operator.
func (m *move) onHold() bool { return m.PauseEnds == forever }

// resume begins an inherited saga's current step again.
func (m *move) resume() {
	if m.Phase == wire.SagaProgress_BACKWARD {
		m.compensateNext()
		return
	}
	m.advance()
	m.LeaderTerm = 0 // the old cluster's tries count as another leader's
}

// untouched reports whether the current step is one on the shards that never committed here.
func (m *move) untouched() bool {
	state := m.mark().GetState()
	return m.step().GetAction().GetUrl() == "" && (state == wire.SagaProgress_Step_PENDING || state == wire.SagaProgress_Step_FAILED)
}
