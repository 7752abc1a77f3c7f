package sagas

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/retry"
	"github.com/decree/decree/internal/wire"
)

// minRetention lets those who wait hear of the end, also between two of their calls.
const minRetention = 5 * time.Second

// move is one change of one saga, made on a copy of its progress.
type move struct {
	*wire.SagaProgress
	Env
	start  *wire.SagaStart
	events []*api.WorkflowEvent
}

func moveOf(saga *wire.Saga, env Env) *move {
	return &move{SagaProgress: copyOf(saga.GetProgress()), Env: env, start: saga.GetStart()}
}

func (m *move) change() Change {
	if Final(m.SagaProgress) {
		m.start = remains(m.start)
	}
	return Change{&wire.Saga{Start: m.start, Progress: m.SagaProgress}, m.events}
}

func (m *move) step() *wire.SagaPlan_Step { return m.start.GetPlan().GetSteps()[m.Step] }

func (m *move) mark() *wire.SagaProgress_Step { return m.Steps[m.Step] }

// nextTurn makes any try that is under way count for nothing.
func (m *move) nextTurn() { m.Turn, m.Due, m.PauseEnds = 0, false, 0 }

func (m *move) enter(phase wire.SagaProgress_Phase) {
	m.nextTurn()
	m.Phase, m.LeaderTerm, m.Failures, m.Error, m.Stuck, m.StepDeadline = phase, m.Runner, 0, "", false, 0
	m.WorkingSince, m.InertTries, m.Acted = 0, 0, false
}

// try logs a try of the current action, compensation or callback.
func (m *move) try() {
	m.Due = true
	switch m.Phase {
	case wire.SagaProgress_FORWARD:
		if m.InertTries == m.mark().GetTries() {
			m.LeaderTerm = m.Runner // a leader that came and went between two tries has sent nothing
		}
		m.mark().Tries++
	case wire.SagaProgress_BACKWARD:
		m.mark().CompensationTries++
	default:
	}
}

// advance begins the current step, or the first behind it that has anything to wait for.
func (m *move) advance() {
	for ; int(m.Step) < len(m.Steps) && m.mark().GetSignalled(); m.Step++ {
		m.become(wire.SagaProgress_Step_DONE)
	}
	if int(m.Step) == len(m.Steps) {
		m.end(wire.SagaProgress_COMPLETED)
		return
	}
	m.enter(wire.SagaProgress_FORWARD)
	m.become(wire.SagaProgress_Step_RUNNING)
	m.StepDeadline, m.PauseEnds = retry.After(m.Now, m.step().GetTimeout()), retry.After(m.Now, m.step().GetSleep())
	if m.step().GetAction() != nil {
		m.try()
	}
}

// compensateNext begins the current step's compensation, or the nearest before it.
func (m *move) compensateNext() {
	m.Deadline = 0
	for m.Step >= 0 && (m.step().GetCompensation() == nil || m.untouched()) {
		m.Step--
	}
	if m.Step < 0 {
		m.end(wire.SagaProgress_COMPENSATED)
		return
	}
	m.enter(wire.SagaProgress_BACKWARD)
	m.become(wire.SagaProgress_Step_COMPENSATING)
	if m.mark().GetResolved() != 0 && m.step().GetCompensation().GetUrl() != "" {
		// The service's barrier has no row for the action, so it would undo nothing and answer "done".
		m.Stuck, m.Error = true, "its action was resolved by hand; undo it by hand too, and resolve its compensation"
		return
	}
	m.try()
}

func (m *move) end(phase wire.SagaProgress_Phase) {
	m.enter(phase)
	m.logEnd()
	m.Step, m.LeaderTerm, m.Deadline, m.Op = 0, 0, 0, 0
	if m.Due = m.start.GetPlan().GetCallback() != ""; !m.Due {
		m.retain()
	}
}

// retain begins an ended saga's retention. That waits for the first try of its callback.
func (m *move) retain() {
	retention := cmp.Or(time.Duration(m.start.GetPlan().GetRetention()), m.Retention)
	m.Expires = max(m.KeepUntil, int64(m.Now+max(retention, minRetention)))
}

// keep makes the saga last until a start has expired.
func (m *move) keep(until int64) {
	m.KeepUntil = max(m.KeepUntil, until)
	if m.Expires != 0 {
		m.Expires = max(m.Expires, until)
	}
}

// succeed ends the current action, compensation or callback.
func (m *move) succeed(result string) {
	switch m.Phase {
	case wire.SagaProgress_FORWARD:
		m.become(wire.SagaProgress_Step_DONE)
		m.mark().Result, m.mark().Record, m.events[len(m.events)-1].Value = result, 0, result
		m.Step++
		m.advance()
	case wire.SagaProgress_BACKWARD:
		m.become(wire.SagaProgress_Step_COMPENSATED)
		m.Step--
		m.compensateNext()
	default:
		m.enter(m.Phase)
	}
}

// compensate fails the current step. In doubt, a service may have acted on it.
// The shards never have, since their commit would have ended the turn.
func (m *move) compensate(reason string, inDoubt bool) {
	m.FailedStep, m.Reason = m.step().GetName(), reason
	m.become(wire.SagaProgress_Step_FAILED)
	if m.Inherited {
		m.Step = int32(len(m.Steps) - 1)
	} else if !inDoubt || m.step().GetAction().GetUrl() == "" {
		m.Step--
	}
	m.compensateNext()
}

// refusable reports whether a refusal makes the saga compensate.
func (m *move) refusable() bool {
	if m.Phase != wire.SagaProgress_FORWARD {
		return false
	}
	mayHaveRun := m.start.GetPlan().GetSteps()
	if !m.Inherited {
		mayHaveRun = mayHaveRun[:m.Step]
	}
	return !slices.ContainsFunc(mayHaveRun, (*wire.SagaPlan_Step).GetPivot)
}

// reversible reports whether the saga can compensate without the service's word.
// At a pivot that may have run and cannot be undone, it cannot.
func (m *move) reversible() bool {
	return m.refusable() && (!m.step().GetPivot() || m.step().GetAction().GetUrl() == "" || m.step().GetCompensation() != nil)
}

// wake acts on one of the times that have been reached.
func (m *move) wake() {
	paused := reached(m.PauseEnds, m.Now)
	switch {
	case paused && m.Phase == wire.SagaProgress_FORWARD && m.step().GetAction() == nil:
		m.succeed("")
	case reached(m.StepDeadline, m.Now):
		m.StepDeadline = 0
		m.timeOut(fmt.Sprintf("the step passed its time-out of %v", time.Duration(m.step().GetTimeout())))
	case reached(m.Deadline, m.Now):
		m.Deadline = 0
		m.timeOut(fmt.Sprintf("the saga passed its time-out of %v", time.Duration(m.start.GetPlan().GetTimeout())))
	default:
		m.nextTurn()
		m.try()
	}
}

func (m *move) timeOut(reason string) {
	if m.reversible() {
		m.compensate(reason, true)
	} else {
		m.Stuck, m.Error = true, reason
	}
}
