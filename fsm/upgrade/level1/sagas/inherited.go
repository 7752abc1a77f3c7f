package sagas

import (
	"math"

	"github.com/decree/decree/internal/wire"
)

// forever is the end of a pause that only an operator ends.
const forever = math.MaxInt64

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
