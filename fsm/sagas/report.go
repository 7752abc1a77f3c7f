package sagas

import (
	"fmt"
	"time"

	"github.com/decree/decree/fsm/retry"
	"github.com/decree/decree/internal/wire"
)

// hear acts on how a try went.
func (m *move) hear(report *wire.SagaReport) {
	policy, outcome, why := RetryOf(m.start, m.SagaProgress), report.GetOutcome(), report.GetError()
	refused := outcome == wire.SagaReport_REFUSED && m.refusable()
	// After a change of leader, the last one may have sent this same try.
	if (report.GetInert() || outcome == wire.SagaReport_REFUSED) && m.LeaderTerm == m.Runner {
		m.InertTries++
	}
	if refused && !report.GetFinal() && m.mayStand() {
		refused, why = false, why+"; an earlier try may have taken effect, so this refusal proves nothing"
	}
	if why != "" && !Ended(m.SagaProgress) {
		m.mark().Error = why
	}
	if Ended(m.SagaProgress) && m.Expires == 0 {
		m.retain()
	}
	switch {
	case outcome == wire.SagaReport_DONE && m.RoomForResult(report.GetResult()):
		m.succeed(report.GetResult())
	case outcome == wire.SagaReport_DONE:
		// The service gives its first result again. This is no failure of the step, to be given up on.
		m.Acted, m.Stuck, m.Error = true, true, "the action has succeeded, but "+noRoom("its result", report.GetResult())
		m.pause(retry.Backoff(m.SagaProgress, policy), report)
	case outcome == wire.SagaReport_WORKING:
		m.pause(retry.Working(m.SagaProgress, policy, m.Now, Ended(m.SagaProgress) || m.reversible()), report)
	case refused:
		// An earlier try, or another leader's, may still be on its way.
		m.compensate(why, m.mark().GetTries() > 1 || m.LeaderTerm != m.Runner)
	case m.Failures+1 == policy.GetTries() && m.reversible():
		m.compensate(fmt.Sprintf("given up at try %d: %s", policy.GetTries(), why), true)
	default:
		m.pause(retry.Failed(m.SagaProgress, policy, why), report)
	}
}

// mayStand reports whether some try of the current action may take effect, with nothing to undo it.
// A payment API refuses a retry because the first request is still in progress, and then makes the charge.
func (m *move) mayStand() bool {
	return m.step().GetAction().GetUrl() != "" && m.step().GetCompensation() == nil &&
		(m.InertTries < m.mark().GetTries() || m.Inherited)
}

func (m *move) pause(span time.Duration, report *wire.SagaReport) {
	m.nextTurn()
	m.PauseEnds = retry.Next(m.Now, span, report)
}
