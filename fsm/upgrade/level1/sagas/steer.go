package sagas

import (
	"fmt"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// NoSuchSaga is the answer about a name that is not on record.
func NoSuchSaga(name string) *wire.SagaAnswer {
	return &wire.SagaAnswer{Objection: wire.SagaAnswer_NO_SUCH_SAGA,
		Reason: fmt.Sprintf("no saga %q is on record: it never started, or it is past its retention", name)}
}

// steer does what a user asked. Asked again, each action changes nothing and objects to nothing.
func (s *State) steer(request *api.SteerSagaRequest, terms Terms) (*wire.SagaAnswer, error) {
	r, found := s.byName.Get(request.GetName())
	if !found {
		return NoSuchSaga(request.GetName()), nil
	}
	m := s.move(r, terms)
	var objection string
	switch request.GetAction() {
	case api.SteerSagaRequest_retry:
		m.retryNow()
	case api.SteerSagaRequest_cancel:
		objection = m.cancel()
	case api.SteerSagaRequest_signal:
		objection = m.signal(request.GetSignalName(), request.GetResult())
	case api.SteerSagaRequest_resolve:
		objection = m.resolve(request)
	default:
		return nil, fmt.Errorf("the action %d on a saga is %w", request.GetAction(), fsm.ErrUnreadable)
	}
	if objection != "" {
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_OUT_OF_PLACE, Reason: fmt.Sprintf("saga %q %s", r.name, objection)}, nil
	}
	m.save()
	return &wire.SagaAnswer{Saga: Describe(&wire.Saga{Start: m.start, Progress: m.SagaProgress}, terms.Now)}, nil
}

func (m *move) retryNow() {
	if m.onHold() {
		m.resume()
	} else if m.PauseEnds != 0 && (m.Phase != wire.SagaProgress_FORWARD || m.step().GetAction() != nil) {
		m.nextTurn()
		m.try()
	}
}

func (m *move) cancel() (objection string) {
	switch {
	case m.start.GetReservation() != nil:
		return "is a TCC reservation, which ends as its transaction does"
	case m.Phase == wire.SagaProgress_COMPLETED:
		return "has completed"
	case m.Phase != wire.SagaProgress_FORWARD:
	case m.reversible():
		m.compensate("it was cancelled", true)
	case m.Inherited:
		return "may have passed its pivot after the backup, and only goes forward"
	default:
		return "has reached its pivot, and only goes forward"
	}
	return ""
}

func (m *move) signal(name, result string) (objection string) {
	at := slices.IndexFunc(m.start.GetPlan().GetSteps(), func(step *wire.SagaPlan_Step) bool { return step.GetSignal() == name })
	if at < 0 {
		return fmt.Sprintf("has no step that waits for the signal %q", name)
	}
	switch mark := m.Steps[at]; {
	case mark.GetSignalled() && mark.GetResult() == result:
	case mark.GetSignalled():
		return fmt.Sprintf("already got the signal %q, with another value", name)
	case m.Phase != wire.SagaProgress_FORWARD || int(m.Step) > at:
		return fmt.Sprintf("no longer waits for the signal %q; it is %s", name, stateOf(m.SagaProgress))
	default:
		if mark.Signalled, mark.Result = true, result; int(m.Step) == at && !m.onHold() {
			m.advance()
		}
	}
	return ""
}

func (m *move) resolve(request *api.SteerSagaRequest) (objection string) {
	switch {
	case slices.ContainsFunc(m.Steps, func(mark *wire.SagaProgress_Step) bool { return mark.GetResolved() == request.GetNonce() }):
	case Ended(m.SagaProgress) || m.Failures == 0 && !m.Stuck:
		return fmt.Sprintf("has no failing step to resolve; it is %s", stateOf(m.SagaProgress))
	case request.GetStep() != "" && request.GetStep() != m.step().GetName():
		return fmt.Sprintf("is at the step %q, not %q", m.step().GetName(), request.GetStep())
	case m.Phase == wire.SagaProgress_BACKWARD && !request.GetCompensation():
		return fmt.Sprintf("has turned back, and is at the compensation of %q, not its action", m.step().GetName())
	case m.Phase != wire.SagaProgress_BACKWARD && request.GetCompensation():
		return fmt.Sprintf("is at the action of %q, not its compensation", m.step().GetName())
	default:
		m.mark().Resolved = request.GetNonce()
		m.succeed(request.GetResult())
	}
	return ""
}
