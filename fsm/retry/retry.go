// Package retry is the schedule on which the state machines have a call to a service tried again.
package retry

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/decree/decree/internal/wire"
)

const (
	// grain is how far cluster time lags between two ticks.
	grain = 250 * time.Millisecond
	// workingPause is how often a service that is still working is asked again.
	workingPause = time.Second
)

// After is the cluster time by which d has surely passed, or 0 if d is.
func After(now time.Duration, d int64) int64 {
	if d == 0 {
		return 0
	}
	return int64(now+grain) + d
}

// Failed counts a failed try, and returns the back-off.
func Failed(p *wire.SagaProgress, policy *wire.SagaPlan_Retry, why string) time.Duration {
	p.Failures, p.Error = p.Failures+1, why
	p.Stuck = p.Stuck || p.Failures >= policy.GetStuckAfter()
	return Backoff(p, policy)
}

// Backoff doubles with each failure.
func Backoff(p *wire.SagaProgress, policy *wire.SagaPlan_Retry) time.Duration {
	backoff := policy.GetBackoff()
	for doublings := p.Failures - 1; doublings > 0 && backoff < policy.GetMaxBackoff(); doublings-- {
		backoff *= 2
	}
	if p.Stuck {
		backoff = policy.GetMaxBackoff()
	}
	return time.Duration(min(backoff, policy.GetMaxBackoff()))
}

// Working returns the pause after a "still working". Unless the wait may be endless,
// too long of that makes the call stuck, so that it shows and can be resolved.
func Working(p *wire.SagaProgress, policy *wire.SagaPlan_Retry, now time.Duration, endless bool) time.Duration {
	p.WorkingSince = cmp.Or(p.WorkingSince, max(1, int64(now)))
	spent, longest := now-time.Duration(p.WorkingSince), time.Duration(max(1, policy.GetMaxBackoff()))
	if endless || int64(spent/longest) < int64(policy.GetStuckAfter()) {
		return min(workingPause, longest)
	}
	p.Stuck, p.Error = true, fmt.Sprintf("the service is still working (425) after %v", spent.Round(time.Second))
	return longest
}

// Next puts the next try in the second half of a span, or as late as the service has asked.
func Next(now, span time.Duration, report *wire.SagaReport) int64 {
	jittered := now + span - span/2/math.MaxUint16*time.Duration(uint16(report.GetJitter()))
	return max(1, int64(jittered), After(now, report.GetRetryAfter()))
}
