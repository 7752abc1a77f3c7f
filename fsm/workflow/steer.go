package workflow

import (
	"cmp"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// steer does what only an operator may. None of it is refused for want of room.
func (c change) steer(steer *api.SteerWorkflowRequest) *wire.Refusal {
	if refusal := c.ended(); refusal != nil {
		return refusal
	}
	run, w := c.Run, c.Run.GetWorkflow()
	stuck, diverged := run.GetPhase() == wire.Run_STUCK, run.GetPhase() == wire.Run_DIVERGED
	switch action := steer.GetAction(); {
	case action == api.SteerWorkflowRequest_retry:
		if stuck || c.pending() < api.MaxPendingSignals {
			c.send(&api.WorkflowEvent{Kind: api.WorkflowEvent_retry})
		}
	case action == api.SteerWorkflowRequest_end_completed && w.GetCancel() != "":
		return refuse(api.Cause_check_failed, "the run %q has been cancelled, and so can only end as compensated", w.GetName())
	// One that is queued may have no worker of its type any more.
	case (stuck || diverged || run.GetPhase() == wire.Run_READY) && action >= api.SteerWorkflowRequest_end_completed:
		c.end(EndByHand(steer))
		return nil
	case !stuck && !diverged:
		return refuse(api.Cause_check_failed, "the run %q is not stuck; only one that is can be resolved", w.GetName())
	case diverged:
		return refuse(api.Cause_check_failed, "the run %q has diverged, so no worker could go on with it; deploy matching code, or end it", w.GetName())
	case c.resolving(): // the second could settle a later step of that name
		return c.unresolved()
	case steer.GetStep() == "" && w.GetStep() == "":
		return refuse(api.Cause_check_failed, "the run %q is at no step that is known; name one, or end the run", w.GetName())
	default:
		message := &api.WorkflowEvent{Kind: api.WorkflowEvent_resolved, Name: cmp.Or(steer.GetStep(), w.GetStep()), Value: steer.GetValue(), Op: w.GetEvents()}
		if action == api.SteerWorkflowRequest_resolve_failed {
			message.Failure, message.Error = api.WorkflowEvent_refused, cmp.Or(steer.GetReason(), "an operator took it as failed")
		}
		c.send(message)
		run.Resolved = run.GetReceived()
	}
	if stuck || diverged {
		run.Phase, run.Lapses, run.Mismatched, w.Error = wire.Run_READY, 0, nil, ""
	}
	return nil
}

// resolving reports whether the history lacks a resolve.
func (c change) resolving() bool { return c.Run.GetAccepted() < c.Run.GetResolved() }

func (c change) unresolved() *wire.Refusal {
	return refuse(api.Cause_check_failed, "a step of %q has been resolved, and no worker has taken that up yet; wait for one, or retry the run if it is stuck", c.Run.GetWorkflow().GetName())
}

// end logs a last event that is no worker's. It must have a name, by which a replay knows that.
func (c change) end(event *api.WorkflowEvent) {
	event.AtMs = c.at
	c.log(event)
	c.note(event)
}

// EndByHand is the event with which an operator ends a run.
func EndByHand(steer *api.SteerWorkflowRequest) *api.WorkflowEvent {
	const byHand = "by an operator"
	if steer.GetAction() == api.SteerWorkflowRequest_end_completed {
		return &api.WorkflowEvent{Kind: api.WorkflowEvent_completed, Name: byHand, Value: steer.GetValue()}
	}
	return &api.WorkflowEvent{Kind: api.WorkflowEvent_compensated, Name: byHand, Error: cmp.Or(steer.GetReason(), "an operator ended it")}
}
