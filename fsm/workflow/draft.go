package workflow

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// Draft runs one transaction's operations in order, without changing the state.
type Draft struct {
	state  *State
	env    sagas.Env
	byName map[string]*wire.RunChange
	// Changes is for Commit, unless an operation was refused.
	Changes []*wire.RunChange
	// Growth is the bytes of new runs and signals. What workers log does not count, nor do children: a full shard must let its runs end.
	Growth int64
}

// Draft returns an empty one. The Env has the shard's time and room.
func (s *State) Draft(env sagas.Env) *Draft { return &Draft{state: s, env: env} }

// change returns nil for a run that no operation so far has changed.
func (d *Draft) change(name string) *wire.RunChange {
	if d.byName == nil && len(d.Changes) > 0 { // most transactions have one operation
		d.byName = map[string]*wire.RunChange{}
		for _, each := range d.Changes {
			d.byName[each.GetRun().GetWorkflow().GetName()] = each
		}
	}
	return d.byName[name]
}

func refuse(cause api.Cause, format string, args ...any) *wire.Refusal {
	return &wire.Refusal{Cause: cause, Reason: fmt.Sprintf(format, args...)}
}

// Run adds a valid operation, or says why not.
func (d *Draft) Run(op *wire.RunOp) (refusal *wire.Refusal) {
	if d.state.parking != "" {
		return refuse(api.Cause_unavailable, "the runs of the backup are still being restored")
	}
	operation := op.GetOperation()
	name := operation.GetName()
	earlier := d.change(name)
	c := change{earlier, op.GetAtMs()}
	if earlier == nil {
		c.RunChange = &wire.RunChange{Run: copyOf(d.state.run(name))}
	}
	switch turn := op.GetTurn(); {
	case op.GetSaga() != nil:
		refusal = d.saga(c, op.GetSaga())
	case turn.GetKind() == wire.Turn_GRANT && wants(c.Run, turn):
		c.grant()
	case turn != nil || op.GetSent() != 0 || op.GetSchedule() != nil:
		return d.aside(op)
	case isSaga(name):
		return refuse(api.Cause_check_failed, "%v", api.ValidateRunName(name))
	case operation.GetStart() != nil:
		refusal = d.start(c, op)
	case c.Run == nil && (operation.GetReport() != nil || operation.GetCancel().GetIfPossible()):
		return nil
	case c.Run == nil && operation.GetRecord() != nil:
		return refuse(api.Cause_fenced, "there is no run %q any more", name)
	case c.Run == nil || op.GetId() != "" && op.GetId() != c.Run.GetWorkflow().GetId():
		return refuse(api.Cause_no_run, "there is no run %q; it may be past its retention", name)
	case operation.GetSignal() != nil:
		d.Growth += int64(proto.Size(operation))
		refusal = c.signal(operation.GetSignal())
	case operation.GetCancel() != nil:
		refusal = c.cancel(operation.GetCancel())
	case operation.GetReport() != nil:
		c.report(operation.GetReport())
	case operation.GetRecord() != nil:
		refusal = c.record(operation.GetRecord(), d.state.message(c.Run, operation.GetRecord().GetAccepted()))
	default:
		refusal = c.steer(op.GetSteer())
	}
	if refusal == nil && earlier == nil {
		if d.Changes = append(d.Changes, c.RunChange); d.byName != nil {
			d.byName[name] = c.RunChange
		}
	}
	return refusal
}

// aside adds an operation that changes no run.
func (d *Draft) aside(op *wire.RunOp) (refusal *wire.Refusal) {
	switch {
	case op.GetSchedule() != nil:
		op, refusal = d.schedule(op)
	// After a move the number is a former owner's, and may be that of another sender's turn here.
	case op.GetSent() != 0 && sender(decode[wire.Turn](d.state.rows.Get(unsentKey(op.GetSent())))) != op.GetOperation().GetName():
		refusal = refuse(api.Cause_check_failed, "the turn has been sent already")
	case asksForKey(op.GetTurn()):
		d.Growth += int64(rowOverhead + proto.Size(op))
	}
	if refusal == nil {
		d.Changes = append(d.Changes, &wire.RunChange{Op: op})
	}
	return refusal
}

// Lock is what an operation locks until its outcome. A key of the same name shares the lock, which costs only time.
func Lock(op *wire.RunOp) string {
	name, turn := op.GetOperation().GetName(), op.GetTurn()
	switch {
	case op.GetSchedule() != nil:
		return "schedule:" + name
	case op.GetSent() != 0:
		return fmt.Sprint("workflow-sent:", op.GetSent())
	case turn == nil || turn.GetKind() == wire.Turn_GRANT:
		return RunLock(name)
	case asksForKey(turn): // or a start could overtake one that has been acknowledged
		return "workflow-" + name
	default: // these commute
		return "workflow-turn:" + turn.GetId()
	}
}

// RunLock is the Lock of an operation on a run.
func RunLock(name string) string { return "workflow:" + name }

// change is a run as the operations so far have left it, and the time of the next.
type change struct {
	*wire.RunChange
	at int64
}

func (d *Draft) start(c change, op *wire.RunOp) *wire.Refusal {
	name, start := op.GetOperation().GetName(), op.GetOperation().GetStart()
	switch {
	case c.Run != nil && (!bytes.Equal(c.Run.GetDigest(), op.GetDigest()) || c.Run.GetWorkflow().GetKey() != start.GetKey() ||
		!proto.Equal(c.Run.GetWorkflow().GetParent(), start.GetParent())):
		return refuse(api.Cause_check_failed, "the name %q belongs to a run of another type, input or key", name)
	case c.Run != nil:
		return nil
	case !d.state.hasRuns(start.GetType()) && len(d.state.types)+len(d.Changes) >= api.MaxWorkflowTypes && d.countTypes() >= api.MaxWorkflowTypes:
		return refuse(api.Cause_too_large, "the shard has runs of %d types, which is the limit", api.MaxWorkflowTypes)
	}
	c.Run = &wire.Run{Digest: op.GetDigest(), Workflow: &api.Workflow{Name: name, Type: start.GetType(), Id: op.GetId(),
		Labels: start.GetLabels(), Parent: start.GetParent(), Key: start.GetKey(), Trace: start.GetTrace(), StartedMs: max(0, c.at)}}
	if start.GetKey() != "" {
		c.Run.Asked = keyGate + ":" + start.GetKey() // see Expand
	} else if claim := op.GetClaim(); claim != nil {
		lease(c.Run, claim)
	}
	c.Restarts = true
	c.log(&api.WorkflowEvent{Kind: api.WorkflowEvent_started, Value: start.GetInput(), AtMs: c.at})
	if start.GetParent() == nil {
		d.Growth += int64(runOverhead + proto.Size(op))
	}
	return nil
}

func (d *Draft) countTypes() int {
	used := map[string]bool{}
	for kind := range d.state.types {
		if d.state.hasRuns(kind) {
			used[kind] = true
		}
	}
	for _, each := range d.Changes {
		if each.GetRun() != nil {
			used[each.GetRun().GetWorkflow().GetType()] = true
		}
	}
	return len(used)
}

func (c change) log(events ...*api.WorkflowEvent) {
	row := fsm.Pack(nil, &wire.RunEvents{Events: events})
	c.Records = append(c.Records, row)
	c.Run.Records++
	c.Run.HistoryBytes += int64(len(row))
	c.Run.Workflow.Events += uint32(len(events))
}

// send puts a message in the inbox.
func (c change) send(message *api.WorkflowEvent) {
	c.Run.MessageMs = max(c.at, c.Run.GetMessageMs())
	message.AtMs = c.Run.GetMessageMs()
	row := fsm.Pack(nil, message)
	c.Messages = append(c.Messages, row)
	c.Run.Received++
	if c.Run.InboxBytes += int64(len(row)); c.Run.GetPhase() == wire.Run_SUSPENDED {
		c.Run.Phase = wire.Run_READY
	}
}

func (c change) ended() *wire.Refusal {
	if c.Run.GetPhase() != wire.Run_ENDED {
		return nil
	}
	show(c.Run)
	return refuse(api.Cause_check_failed, "the run %q has ended: it is %s", c.Run.GetWorkflow().GetName(), c.Run.GetWorkflow().GetState())
}

func (c change) pending() uint64 { return c.Run.GetReceived() - c.Run.GetAccepted() }

func (c change) signal(signal *api.WorkflowOperation_Signal) *wire.Refusal {
	switch w := c.Run.GetWorkflow(); {
	case c.ended() != nil:
		return c.ended()
	case c.pending() >= api.MaxPendingSignals:
		return refuse(api.Cause_too_large, "the run %q has %d signals that no worker has taken up, which is the limit", w.GetName(), api.MaxPendingSignals)
	case w.GetEvents() >= api.MaxHistoryEvents || c.Run.GetHistoryBytes()+c.Run.GetInboxBytes() >= api.MaxHistoryBytes:
		return refuse(api.Cause_too_large, "the history of %q has reached the limit of %d events or %d MiB", w.GetName(), api.MaxHistoryEvents, api.MaxHistoryBytes>>20)
	}
	c.send(&api.WorkflowEvent{Kind: api.WorkflowEvent_signal, Name: signal.GetName(), Value: signal.GetValue()})
	return nil
}

func (c change) cancel(cancel *api.WorkflowOperation_Cancel) (refusal *wire.Refusal) {
	reason := cmp.Or(cancel.GetReason(), "no reason was given")
	switch w := c.Run.GetWorkflow(); {
	case c.Run.GetCompensating():
	case c.ended() != nil:
		refusal = c.ended()
	case w.GetCannotCancel():
		refusal = refuse(api.Cause_check_failed, "the run %q has passed its point of no return", w.GetName())
	case c.resolving(): // the function would never come to that step, and so not undo it
		refusal = c.unresolved()
	default:
		w.Cancel = cmp.Or(w.GetCancel(), reason)
		switch phase := c.Run.GetPhase(); {
		// With nothing to undo and no parent to tell, it needs no worker. Its type may have none.
		case phase != wire.Run_LEASED && w.GetEvents() == 1 && w.GetParent() == nil:
			c.end(&api.WorkflowEvent{Kind: api.WorkflowEvent_compensated, Name: "before its first step", Error: "it was cancelled: " + w.GetCancel()})
		case phase == wire.Run_SUSPENDED || phase == wire.Run_STUCK || phase == wire.Run_DIVERGED:
			c.Run.Phase, c.Run.Lapses, c.Run.Mismatched = wire.Run_READY, 0, nil
		}
	}
	if refusal != nil && cancel.GetIfPossible() {
		c.Run.CancelDue, refusal = reason, nil
	}
	return refusal
}

// report is never refused, or the child could not end.
func (c change) report(report *api.WorkflowOperation_Report) {
	if w := c.Run.GetWorkflow(); c.ended() == nil && w.GetId() == report.GetId() && w.GetGeneration() == report.GetGeneration() {
		c.send(proto.CloneOf(report.GetEvent()))
	}
}

// MayLock reports whether a lock may be that of an operation on a name which passes a test.
func MayLock(lock string, passes func(name string) bool) bool {
	if strings.HasPrefix(lock, "workflow-sent:") || strings.HasPrefix(lock, "workflow-turn:") {
		return true // these do not show their names, and are held only briefly
	}
	return slices.ContainsFunc([]string{"schedule:", RunLock(""), "workflow-"}, func(prefix string) bool {
		name, found := strings.CutPrefix(lock, prefix)
		return found && passes(name)
	})
}
