package sagas

import (
	"math"

	"github.com/decree/decree/internal/wire"
)

// forever is the end of a pause that only an operator ends.
const forever = math.MaxInt64

// Suspend stops a saga from a backup that has not ended, since the old cluster may have taken it either way.
func Suspend(saga *wire.Saga) *wire.Saga {
	m := moveOf(saga, Env{})
	m.nextTurn()
	m.Inherited, m.PauseEnds, m.StepDeadline, m.Deadline, m.LeaderTerm = true, forever, 0, 0, 0
	m.Stuck, m.Error = true, "it was under way in the backup, and may have gone on; see what its services did, then retry or cancel it"
	return m.change().Saga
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
