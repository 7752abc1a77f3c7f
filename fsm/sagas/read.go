package sagas

import (
	"cmp"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// Ended reports whether a saga is completed or compensated.
func Ended(p *wire.SagaProgress) bool {
	return p.GetPhase() == wire.SagaProgress_COMPLETED || p.GetPhase() == wire.SagaProgress_COMPENSATED
}

// owesCallback is for a saga that has ended.
func owesCallback(p *wire.SagaProgress) bool { return p.GetDue() || p.GetPauseEnds() != 0 }

// Final reports whether a saga has ended, and has nothing left to do.
func Final(p *wire.SagaProgress) bool { return Ended(p) && !owesCallback(p) }

// RetryOf returns the rules for the tries that a saga is at.
func RetryOf(start *wire.SagaStart, p *wire.SagaProgress) *wire.SagaPlan_Retry {
	if Ended(p) {
		return start.GetPlan().GetRetry()
	}
	return cmp.Or(start.GetPlan().GetSteps()[p.GetStep()].GetRetry(), start.GetPlan().GetRetry())
}

// Turn is what a reservation has come to, or at level 1 a saga.
type Turn struct {
	Number uint64
	Name   string
	Ended  bool
	// Final is its state if this is its last turn, and otherwise empty.
	Final string
	// Due is the saga, if a try is to be made.
	Due *wire.Saga
}

// State is how a saga stands, as users see it.
func State(p *wire.SagaProgress) string {
	switch phase := p.GetPhase(); {
	case phase == wire.SagaProgress_COMPLETED:
		return api.SagaCompleted
	case phase == wire.SagaProgress_COMPENSATED:
		return api.SagaCompensated
	case p.GetStuck():
		return api.SagaStuck
	case phase == wire.SagaProgress_BACKWARD:
		return api.SagaCompensating
	default:
		return api.SagaRunning
	}
}

// Summarize is a saga as a list has it.
func Summarize(saga *wire.Saga, now time.Duration) *api.Saga {
	start, p := saga.GetStart(), saga.GetProgress()
	summary := &api.Saga{Name: start.GetName(), Id: start.GetId(), State: State(p), FailedStep: p.GetFailedStep(),
		Reason: p.GetReason(), Error: p.GetError(), AgeMs: elapsedMs(p, now), NextTryMs: nextTryMs(saga, now)}
	if labels := start.GetPlan().GetLabels(); len(labels) > 0 {
		summary.Labels = make(map[string]string, len(labels))
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			summary.Labels[key] = value
		}
	}
	if m := (&move{SagaProgress: p, start: start}); p.GetPhase() == wire.SagaProgress_FORWARD {
		reservation := start.GetReservation() != nil
		summary.CannotCancel, summary.CannotFail = reservation || !m.reversible(), reservation || m.Acted || m.pastPivot()
	}
	switch step := start.GetPlan().GetSteps()[p.GetStep()]; {
	case !Ended(p):
		if summary.Step = step.GetName(); p.GetPhase() == wire.SagaProgress_FORWARD && !p.GetSteps()[p.GetStep()].GetSignalled() {
			summary.AwaitedSignal = step.GetSignal()
		}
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
	description := Summarize(saga, now)
	for i, mark := range saga.GetProgress().GetSteps() {
		description.Steps = append(description.Steps, &api.SagaStep{Name: saga.GetStart().GetPlan().GetSteps()[i].GetName(),
			State: stepStates[mark.GetState()], Tries: mark.GetTries(), CompensationTries: mark.GetCompensationTries(),
			Result: mark.GetResult(), Error: mark.GetError(), Resolved: mark.GetResolved() != 0})
		setTimes(description.Steps[i], mark, description.GetAgeMs())
	}
	return description
}

// Reversible reports whether a time-out would make a saga compensate.
func Reversible(saga *wire.Saga) bool {
	return (&move{SagaProgress: saga.GetProgress(), start: saga.GetStart()}).reversible()
}

// ResolvesAction reports whether a resolve would give a saga's current action its result.
func ResolvesAction(saga *wire.Saga, request *api.SteerSagaRequest) bool {
	m := &move{SagaProgress: saga.GetProgress(), start: saga.GetStart()}
	return m.Phase == wire.SagaProgress_FORWARD && m.failing() && !m.resolvedBy(request.GetNonce()) && !request.GetFailed() &&
		!request.GetCompensation() && (request.GetStep() == "" || request.GetStep() == m.step().GetName())
}
