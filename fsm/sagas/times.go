package sagas

import (
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

func elapsedMs(p *wire.SagaProgress, now time.Duration) uint64 {
	return uint64(max(0, now-time.Duration(p.GetStarted())).Milliseconds())
}

// become puts the current step in a state, and notes when.
func (m *move) become(state wire.SagaProgress_Step_State) {
	m.logState(state)
	mark, now := m.mark(), elapsedMs(m.SagaProgress, m.Now)
	if mark.GetState() == wire.SagaProgress_Step_PENDING {
		mark.BeganMs = now
	}
	switch mark.State = state; state {
	case wire.SagaProgress_Step_DONE, wire.SagaProgress_Step_FAILED:
		mark.EndedMs = now
	case wire.SagaProgress_Step_COMPENSATING:
		mark.CompensationBeganMs = now
	case wire.SagaProgress_Step_COMPENSATED:
		mark.CompensationEndedMs = now
	default:
	}
}

// setTimes ends what is still under way at the saga's age.
func setTimes(step *api.SagaStep, mark *wire.SagaProgress_Step, ageMs uint64) {
	step.BeganMs, step.EndedMs = mark.GetBeganMs(), mark.GetEndedMs()
	step.CompensationBeganMs, step.CompensationEndedMs = mark.GetCompensationBeganMs(), mark.GetCompensationEndedMs()
	switch mark.GetState() {
	case wire.SagaProgress_Step_RUNNING:
		step.EndedMs = ageMs
	case wire.SagaProgress_Step_COMPENSATING:
		step.CompensationEndedMs = ageMs
	default:
	}
}

// nextTryMs is 0 unless the saga is in a back-off that ends by itself.
func nextTryMs(saga *wire.Saga, now time.Duration) uint64 {
	p := saga.GetProgress()
	sleeps := p.GetPhase() == wire.SagaProgress_FORWARD && saga.GetStart().GetPlan().GetSteps()[p.GetStep()].GetAction() == nil
	if sleeps || p.GetPauseEnds() == 0 || p.GetPauseEnds() == forever {
		return 0
	}
	return uint64(max(1, (time.Duration(p.GetPauseEnds()) - now).Milliseconds()))
}
