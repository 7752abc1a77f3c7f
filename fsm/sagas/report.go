package sagas

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/decree/decree/internal/wire"
)

// workingPause is how often a service that is still working is asked again.
const workingPause = time.Second

// hear acts on how a try went.
func (m *move) hear(report *wire.SagaReport) {
	retry, outcome, why := RetryOf(m.start, m.SagaProgress), report.GetOutcome(), report.GetError()
	refused := outcome == wire.SagaReport_REFUSED && m.refusable()
	// After a change of leader, the last one may have sent this same try.
	if (report.GetInert() || outcome == wire.SagaReport_REFUSED) && m.Reign == m.state.reign {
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
		m.pause(m.backoff(retry), report)
	case outcome == wire.SagaReport_WORKING:
		m.pause(m.working(retry), report)
	case refused:
		// An earlier try, or another leader's, may still be on its way.
		m.turnBack(why, m.mark().GetTries() > 1 || m.Reign != m.state.reign)
	case m.Failures+1 == retry.GetTries() && m.reversible():
		m.turnBack(fmt.Sprintf("given up at try %d: %s", retry.GetTries(), why), true)
	default:
		m.Failures, m.Error = m.Failures+1, why
		m.Stuck = m.Stuck || m.Failures >= retry.GetStuckAfter()
		m.pause(m.backoff(retry), report)
	}
}

// mayStand reports whether some try of the current action may take effect, with nothing to undo it.
// A payment API refuses a retry because the first request is still in progress, and then makes the charge.
func (m *move) mayStand() bool {
	return m.step().GetAction().GetUrl() != "" && m.step().GetCompensation() == nil &&
		(m.InertTries < m.mark().GetTries() || m.Inherited)
}

// working returns the pause after a "still working". Where the saga cannot be
// cancelled, too long of that makes it stuck, so that it shows and can be resolved.
func (m *move) working(retry *wire.SagaPlan_Retry) time.Duration {
	m.WorkingSince = cmp.Or(m.WorkingSince, max(1, int64(m.Now)))
	spent, longest := m.Now-time.Duration(m.WorkingSince), time.Duration(max(1, retry.GetMaxBackoff()))
	if Ended(m.SagaProgress) || m.reversible() || int64(spent/longest) < int64(retry.GetStuckAfter()) {
		return min(workingPause, longest)
	}
	m.Stuck, m.Error = true, fmt.Sprintf("the service is still working (425) after %v", spent.Round(time.Second))
	return longest
}

func (m *move) backoff(retry *wire.SagaPlan_Retry) time.Duration {
	backoff := retry.GetBackoff()
	for doublings := m.Failures - 1; doublings > 0 && backoff < retry.GetMaxBackoff(); doublings-- {
		backoff *= 2
	}
	if m.Stuck {
		backoff = retry.GetMaxBackoff()
	}
	return time.Duration(min(backoff, retry.GetMaxBackoff()))
}

// pause puts the next try in the second half of a span, or as late as the service has asked.
func (m *move) pause(span time.Duration, report *wire.SagaReport) {
	m.nextTurn()
	jittered := m.Now + span - span/2/math.MaxUint16*time.Duration(uint16(report.GetJitter()))
	m.PauseEnds = max(1, int64(jittered), m.after(report.GetRetryAfter()))
}
