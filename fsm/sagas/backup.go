package sagas

import (
	"math"

	"github.com/decree/decree/internal/wire"
)

// forever is the end of a pause that only an operator ends.
const forever = math.MaxInt64

// SuspendAll is for a state from a backup. It stops the sagas that are under way, since the old cluster may have taken them either way.
func (s *State) SuspendAll() (names []string) {
	for _, r := range s.byName.Values() {
		if r.live == nil || Ended(r.live.GetProgress()) {
			continue
		}
		m := s.move(r, Env{})
		m.nextTurn()
		m.Inherited, m.PauseEnds, m.StepDeadline, m.Deadline, m.LeaderTerm = true, forever, 0, 0, 0
		m.Stuck, m.Error = true, "it was under way in the backup, and may have gone on; see what its services did, then retry or cancel it"
		m.save()
		names = append(names, r.name)
	}
	return names
}

// suspended reports whether an inherited saga still waits for its operator.
func (m *move) suspended() bool { return m.PauseEnds == forever }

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
