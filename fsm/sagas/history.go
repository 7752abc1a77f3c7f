package sagas

import (
	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"time"
)

// A history has the changes of the steps' states, and no single tries: a compensation may take any number of those.

func (m *move) log(event *api.WorkflowEvent) { m.events = append(m.events, event) }

// begin logs an event that starts an operation.
func (m *move) begin(kind api.WorkflowEvent_Kind, name string) {
	m.Op = m.Events + uint32(len(m.events))
	m.log(&api.WorkflowEvent{Kind: kind, Name: name})
}

func (m *move) beginStep() {
	step, kind := m.step(), api.WorkflowEvent_step
	switch {
	case step.GetSignal() != "":
		kind = api.WorkflowEvent_await
	case step.GetAction() == nil:
		kind = api.WorkflowEvent_timer
	case step.GetAction().GetUrl() == "":
		kind = api.WorkflowEvent_atomic
	}
	m.begin(kind, step.GetName())
	m.events[len(m.events)-1].UntilMs = time.Duration(step.GetSleep()).Milliseconds()
}

// logState is for the current step, which is about to take a state.
func (m *move) logState(state wire.SagaProgress_Step_State) {
	mark, name := m.mark(), m.step().GetName()
	switch state {
	case wire.SagaProgress_Step_RUNNING:
		m.beginStep()
	case wire.SagaProgress_Step_DONE:
		if mark.GetState() == wire.SagaProgress_Step_PENDING { // its signal came early
			m.beginStep()
		}
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_done, Name: name, Op: m.Op, Tries: mark.GetTries()})
	case wire.SagaProgress_Step_FAILED:
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_failed, Name: name, Op: m.Op, Tries: mark.GetTries(), Error: m.Reason})
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_compensating})
	case wire.SagaProgress_Step_COMPENSATING:
		m.begin(api.WorkflowEvent_undo, name)
	default:
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_done, Name: name, Op: m.Op, Tries: mark.GetCompensationTries()})
	}
}

func (m *move) logEnd() {
	if m.Phase == wire.SagaProgress_COMPLETED {
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_completed})
	} else {
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_compensated})
	}
}

// Adopt returns a saga of level 1 as a shard keeps it, and the records that its history begins with: one for each result, behind the first.
// A try that is due stays so, and counts as one that another leader may have sent.
func Adopt(saga *wire.Saga) (_ *wire.Saga, records [][]*api.WorkflowEvent) {
	m := &move{SagaProgress: copyOf(saga.GetProgress()), start: Outline(saga.GetStart())}
	m.Turn, m.LeaderTerm = 0, 0
	records = append(records, []*api.WorkflowEvent{{Kind: api.WorkflowEvent_started}})
	for i, mark := range m.Steps {
		if mark.GetResult() != "" {
			mark.Record = uint32(len(records))
			records = append(records, []*api.WorkflowEvent{{Kind: api.WorkflowEvent_recorded, Name: m.start.GetPlan().GetSteps()[i].GetName(), Value: mark.GetResult()}})
		}
	}
	switch m.Events = uint32(len(records)); m.Phase {
	case wire.SagaProgress_FORWARD:
		m.beginStep()
		m.events[0].UntilMs = 0 // part of a sleep has passed
	case wire.SagaProgress_BACKWARD:
		m.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_compensating})
		m.begin(api.WorkflowEvent_undo, m.step().GetName())
	default:
		m.logEnd()
	}
	return m.change().Saga, append(records, m.events)
}
