package workflow

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

const (
	// undoRoom is by how many times a history may pass its limits, which workers hold to only while a run goes forward.
	undoRoom = 4
	// maxMismatched is how many builds a diverged run remembers.
	maxMismatched = 16
)

// record also takes the first message that the record leaves in the inbox, or nil.
func (c change) record(record *api.WorkflowOperation_Record, left *api.WorkflowEvent) *wire.Refusal {
	if refusal := cmp.Or(c.checkRecord(record), checkTimes(record.GetEvents(), left)); refusal != nil {
		return refusal
	}
	run, w := c.Run, c.Run.GetWorkflow()
	if events := record.GetEvents(); len(events) > 0 {
		if events[0].GetKind() == api.WorkflowEvent_started {
			c.Restarts, c.Records = true, nil
			run.Records, run.HistoryBytes = 0, 0
			w.Events, w.Generation, w.CannotCancel = 0, w.GetGeneration()+1, false
		}
		c.log(events...)
		run.Accepted, run.Lapses, run.Mismatched = record.GetAccepted(), 0, nil
		for _, event := range events {
			c.note(event)
		}
	}
	if run.GetHistoryBytes() > undoRoom*api.MaxHistoryBytes && len(record.GetEvents()) > 0 || w.GetEvents() > undoRoom*api.MaxHistoryEvents {
		return refuse(api.Cause_too_large, "the history has no room left, even for undos")
	}
	if run.GetPhase() != wire.Run_ENDED {
		if !w.GetCannotCancel() && !c.resolving() && !run.GetCompensating() {
			w.Cancel = cmp.Or(w.GetCancel(), run.GetCancelDue())
		}
		c.follow(record)
	}
	// Positions begin again, so a late copy of an earlier record could otherwise fit.
	if c.Restarts && run.GetPhase() == wire.Run_LEASED {
		run.Phase = wire.Run_READY
	}
	return nil
}

// Record applies a command, and lists the records that it has not logged. It needs no transaction, since a record is taken only once.
func (s *State) Record(command *wire.RunRecords, now time.Duration) (unlogged []uint32) {
	for i, operation := range command.GetRecords() {
		name, record := operation.GetName(), operation.GetRecord()
		old := s.run(name)
		c := change{&wire.RunChange{Run: copyOf(old)}, command.GetAtMs()}
		switch {
		case old == nil || old.GetSaga() != nil || s.Busy(name):
			unlogged = append(unlogged, uint32(i))
		case c.record(record, s.message(old, record.GetAccepted())) == nil:
			s.Commit(c.RunChange, "", now)
		case !s.endsWith(old, record):
			unlogged = append(unlogged, uint32(i))
		}
	}
	return unlogged
}

// endsWith reports whether a record is a copy of the last under the present lease. Its worker is then spared a replay.
func (s *State) endsWith(run *wire.Run, record *api.WorkflowOperation_Record) bool {
	events := record.GetEvents()
	return run.GetPhase() == wire.Run_LEASED && run.GetSerial() == record.GetFence() && record.GetThen() == api.WorkflowOperation_Record_keep &&
		record.GetPosition()+uint32(len(events)) == run.GetWorkflow().GetEvents() &&
		bytes.Equal(s.rows.Get(recordKey(historyOf(run), run.GetRecords()-1)), fsm.Pack(nil, &wire.RunEvents{Events: events}))
}

func (c change) checkRecord(record *api.WorkflowOperation_Record) *wire.Refusal {
	run, w, events := c.Run, c.Run.GetWorkflow(), record.GetEvents()
	has := func(kinds ...api.WorkflowEvent_Kind) bool {
		return slices.ContainsFunc(events, func(e *api.WorkflowEvent) bool { return slices.Contains(kinds, e.GetKind()) })
	}
	switch cancelled := w.GetCancel() != ""; {
	case run.GetPhase() != wire.Run_LEASED || run.GetSerial() != record.GetFence():
		return refuse(api.Cause_fenced, "the worker no longer holds the run %q", w.GetName())
	case len(events) == 0:
		return nil
	case record.GetPosition() != w.GetEvents():
		return refuse(api.Cause_fenced, "the history of %q has %d events, not %d", w.GetName(), w.GetEvents(), record.GetPosition())
	case record.GetAccepted() < run.GetAccepted() || record.GetAccepted() > run.GetReceived():
		return refuse(api.Cause_fenced, "the run %q has the messages from %d to %d, not %d", w.GetName(), run.GetAccepted(), run.GetReceived(), record.GetAccepted())
	case cancelled && !run.GetCancelAccepted() && !has(api.WorkflowEvent_cancel),
		cancelled && has(api.WorkflowEvent_no_return, api.WorkflowEvent_completed, api.WorkflowEvent_started):
		return refuse(api.Cause_fenced, "the run %q has been cancelled", w.GetName())
	case run.GetCompensating() && has(api.WorkflowEvent_completed, api.WorkflowEvent_started):
		return refuse(api.Cause_fenced, "the run %q is compensating", w.GetName())
	}
	return nil
}

// checkTimes refuses a worker that has let a time be up before it has heard of a message that came in that time.
func checkTimes(events []*api.WorkflowEvent, left *api.WorkflowEvent) *wire.Refusal {
	var passed int64
	late := false
	for _, event := range events {
		passed = max(passed, event.TimeUp())
		late = late || event.GetKind() == api.WorkflowEvent_signal && event.GetAtMs() < passed
	}
	// The signals that a fresh start keeps were heard in time.
	if len(events) > 0 && events[0].GetKind() == api.WorkflowEvent_started {
		passed = max(passed, events[0].GetUntilMs())
	}
	if late || left != nil && left.GetAtMs() < passed {
		return refuse(api.Cause_fenced, "a message came before the time was up")
	}
	return nil
}

// note keeps what an event says of the run as a whole.
func (c change) note(event *api.WorkflowEvent) {
	switch run, w := c.Run, c.Run.GetWorkflow(); event.GetKind() {
	case api.WorkflowEvent_published:
		w.Status = event.GetValue()
	case api.WorkflowEvent_no_return:
		w.CannotCancel = true
	case api.WorkflowEvent_cancel:
		run.CancelAccepted = w.GetCancel() != ""
	case api.WorkflowEvent_compensating:
		run.Compensating, w.Reason = true, event.GetError()
	case api.WorkflowEvent_completed, api.WorkflowEvent_compensated:
		run.Phase, run.Compensating = wire.Run_ENDED, event.GetKind() == api.WorkflowEvent_compensated
		w.Result, w.Reason, w.EndedMs = event.GetValue(), event.GetError(), event.GetAtMs()
		w.Step, w.AwaitedSignal, w.Error = "", "", ""
	default:
	}
}

// follow does with the run what its worker asks.
func (c change) follow(record *api.WorkflowOperation_Record) {
	run, w := c.Run, c.Run.GetWorkflow()
	// A worker that gives a run up without a word may not know where that stands.
	if len(record.GetEvents()) > 0 || record.GetThen() != api.WorkflowOperation_Record_release {
		w.Step, w.AwaitedSignal, w.Error = record.GetStep(), record.GetAwaitedSignal(), record.GetError()
	}
	switch record.GetThen() {
	case api.WorkflowOperation_Record_keep:
	case api.WorkflowOperation_Record_release:
		run.Phase = wire.Run_READY
	case api.WorkflowOperation_Record_suspend:
		run.Phase, w.WakeMs, run.Lapses = wire.Run_SUSPENDED, record.GetWakeMs(), 0
		if c.pending() > 0 || w.GetCancel() != "" && !run.GetCancelAccepted() {
			run.Phase = wire.Run_READY
		}
	case api.WorkflowOperation_Record_stuck:
		// A cancel may be the way out, unless the worker has known of it.
		if run.Phase = wire.Run_STUCK; w.GetCancel() != "" && !run.GetCancelAccepted() && !run.GetCancelOffered() {
			run.Phase = wire.Run_READY
		}
	case api.WorkflowOperation_Record_diverged:
		run.Phase, run.Mismatched = wire.Run_DIVERGED, append(run.Mismatched[max(0, len(run.Mismatched)+1-maxMismatched):], run.GetBuild())
	}
}
