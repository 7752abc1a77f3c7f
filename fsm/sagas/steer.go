package sagas

import (
	"fmt"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// NoSuchSaga is the answer about a name that is not on record.
func NoSuchSaga(name string) *wire.SagaAnswer {
	return &wire.SagaAnswer{Objection: wire.SagaAnswer_NO_SUCH_SAGA,
		Reason: fmt.Sprintf("no saga %q is on record: it never started, or it is past its retention", name)}
}

// OutOfPlace is the answer to a request that a saga's state rules out.
func OutOfPlace(name, objection string) *wire.SagaAnswer {
	return &wire.SagaAnswer{Objection: wire.SagaAnswer_OUT_OF_PLACE, Reason: fmt.Sprintf("saga %q %s", name, objection)}
}

// Steer does what a user has asked of a saga, which must have its results. Asked again, each action changes nothing and objects to nothing.
func Steer(saga *wire.Saga, request *api.SteerSagaRequest, env Env) (Change, *wire.SagaAnswer) {
	if saga == nil {
		return Change{}, NoSuchSaga(request.GetName())
	}
	m := moveOf(saga, env)
	if answer := m.hindrance(request); answer != nil {
		return Change{}, answer
	}
	var objection string
	switch request.GetAction() {
	case api.SteerSagaRequest_retry:
		m.retryNow()
	case api.SteerSagaRequest_cancel:
		objection = m.cancel()
	case api.SteerSagaRequest_signal:
		objection = m.signal(request.GetSignalName(), request.GetResult())
	default:
		objection = m.resolve(request)
	}
	if objection != "" {
		return Change{}, OutOfPlace(request.GetName(), objection)
	}
	change := m.change()
	return change, &wire.SagaAnswer{Saga: Describe(change.Saga, env.Now)}
}

// hindrance objects to a request that may well pass later.
func (m *move) hindrance(request *api.SteerSagaRequest) *wire.SagaAnswer {
	value := request.GetResult()
	switch signal := request.GetAction() == api.SteerSagaRequest_signal; {
	case m.Phase != wire.SagaProgress_FORWARD || !signal && m.resolvedBy(request.GetNonce()):
	case signal && !m.roomForSignal(value) && !m.signalled(request.GetSignalName()), !signal && !m.RoomForResult(value):
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_FULL, Reason: noRoom("a value", value)}
	case request.GetFailed() && m.Due && m.failing() && m.mayStand() && !m.pastPivot():
		// The operator has looked before this try, which may yet make the charge.
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_BUSY,
			Reason: fmt.Sprintf("saga %q has a try under way, which may take effect; resolve it when that has failed", m.start.GetName())}
	}
	return nil
}

func (m *move) retryNow() {
	if m.suspended() {
		m.resume()
	} else if m.PauseEnds != 0 && (m.Phase != wire.SagaProgress_FORWARD || m.step().GetAction() != nil) {
		m.nextTurn()
		m.try()
	}
}

func (m *move) cancel() (objection string) {
	switch {
	case m.Phase == wire.SagaProgress_COMPLETED:
		return "has completed"
	case m.Phase != wire.SagaProgress_FORWARD:
	case m.reversible():
		m.compensate("it was cancelled", true)
	case m.Inherited:
		return "may have passed its pivot after the backup, and only goes forward"
	case m.pastPivot():
		return "has passed its pivot, and only goes forward"
	default:
		return "is at its pivot, which may have taken effect; if that keeps failing and has not, resolve it as failed"
	}
	return ""
}

// waiter returns the step that waits for a signal, or -1.
func (m *move) waiter(signal string) int {
	return slices.IndexFunc(m.start.GetPlan().GetSteps(), func(step *wire.SagaPlan_Step) bool { return step.GetSignal() == signal })
}

func (m *move) signalled(name string) bool {
	at := m.waiter(name)
	return at >= 0 && m.Steps[at].GetSignalled()
}

func (m *move) signal(name, result string) (objection string) {
	at := m.waiter(name)
	if at < 0 {
		return fmt.Sprintf("has no step that waits for the signal %q", name)
	}
	switch mark := m.Steps[at]; {
	case mark.GetSignalled() && mark.GetResult() == result:
	case mark.GetSignalled():
		return fmt.Sprintf("already got the signal %q, with another value", name)
	case m.Phase != wire.SagaProgress_FORWARD || int(m.Step) > at:
		return fmt.Sprintf("no longer waits for the signal %q; it is %s", name, State(m.SagaProgress))
	default:
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_signal, Name: name, Value: result})
		if mark.Signalled, mark.Result = true, result; int(m.Step) == at && !m.suspended() {
			m.advance()
		}
	}
	return ""
}

func (m *move) resolvedBy(nonce uint64) bool {
	return m.FailedBy == nonce || slices.ContainsFunc(m.Steps, func(mark *wire.SagaProgress_Step) bool { return mark.GetResolved() == nonce })
}

func (m *move) failing() bool { return !Ended(m.SagaProgress) && (m.Failures > 0 || m.Stuck) }

func (m *move) pastPivot() bool {
	return slices.ContainsFunc(m.start.GetPlan().GetSteps()[:m.Step], (*wire.SagaPlan_Step).GetPivot)
}

// ResolveObjection is empty if a request to resolve is aimed at the call that is failing.
func ResolveObjection(saga *wire.Saga, request *api.SteerSagaRequest) string {
	switch m := (&move{SagaProgress: saga.GetProgress(), start: saga.GetStart()}); {
	case !m.failing():
		return fmt.Sprintf("has no failing step to resolve; it is %s", State(m.SagaProgress))
	case request.GetStep() != "" && request.GetStep() != m.step().GetName():
		return fmt.Sprintf("is at the step %q, not %q", m.step().GetName(), request.GetStep())
	case m.Phase == wire.SagaProgress_BACKWARD && !request.GetCompensation():
		return fmt.Sprintf("is compensating, and is at the compensation of %q, not its action", m.step().GetName())
	case m.Phase != wire.SagaProgress_BACKWARD && request.GetCompensation():
		return fmt.Sprintf("is at the action of %q, not its compensation", m.step().GetName())
	default:
		return ""
	}
}

func (m *move) resolve(request *api.SteerSagaRequest) (objection string) {
	switch objection := ResolveObjection(&wire.Saga{Start: m.start, Progress: m.SagaProgress}, request); {
	case m.resolvedBy(request.GetNonce()):
	case objection != "":
		return objection
	case request.GetFailed() && m.Acted:
		return fmt.Sprintf("has heard that %q succeeded", m.step().GetName())
	case request.GetFailed() && m.pastPivot():
		return "has passed its pivot, and only goes forward"
	case request.GetFailed():
		m.FailedBy = request.GetNonce()
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_resolved, Name: m.step().GetName(), Failure: api.WorkflowEvent_refused})
		m.compensate("an operator resolved it as failed", true)
	default:
		m.mark().Resolved = request.GetNonce()
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_resolved, Name: m.step().GetName()})
		m.succeed(request.GetResult())
	}
	return ""
}
