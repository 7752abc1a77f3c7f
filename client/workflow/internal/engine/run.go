// Package engine runs a workflow's function in step with its history.
//
// The function's branches are coroutines, of which one runs at a time. They run until all wait; then they hear one
// event, and run again. So what the function does follows from the order of what it has heard, which the history keeps.
//
// Invariants:
//   - A step that has an undo begins only after its beginning is logged, and any step only after all that the function has heard.
//   - The function may hear an event before that is logged. If logging it fails, this execution ends, and has done nothing on it.
//   - A value or an error reaches the function only through its event, and so is the same in a replay.
package engine

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
)

// Definition is a workflow whose values are JSON text.
type Definition struct {
	Type string
	// Limit is for the cluster to hold to. 0 is none.
	Limit uint32
	Body  func(root *Branch, input string) (result string, _ error)
}

// run is the function's state. It has no I/O: an Execution feeds it.
type run struct {
	info   *api.Workflow
	now    func() int64
	logger *slog.Logger

	// history is what is left to replay. It may end with early, a cancel that came while no worker held the run.
	history []*api.WorkflowEvent
	early   *api.WorkflowEvent
	// quiet is whether the function's log is, for any goroutine to read.
	quiet atomic.Bool
	// length and bytes are of the events so far, the unlogged ones too.
	length, bytes int
	unlogged      []entry
	accepted      uint64 // how many messages those events have taken up

	root     *Branch
	alive    []*Branch
	runnable []*Branch
	joining  []*Branch // they wait for others to end
	current  atomic.Pointer[Branch]
	ends     int
	// switches is odd while the function runs.
	switches atomic.Uint64

	ops      []*op // under way, oldest first
	signals  map[string][]signal
	taken    []signal // by branches that may yet lose a race
	undos    []undo
	versions map[string]int
	uses     map[string]int // of each step's name

	// deadlocked means that a cancel has found only branches that wait for each other.
	cancelled, deadlocked, noReturn, over, closing bool
	reason                                         string // of the cancel
	// unmatched is why the last operator's resolve had no effect.
	unmatched string
	halt      *halt
}

// entry is an event that is not logged yet.
type entry struct {
	event    *api.WorkflowEvent
	accepted uint64
	// with commits together with it.
	with *api.WorkflowOperation
	// heard is false for what the function has done. A lazy one need not be logged before the next step.
	heard, lazy bool
}

// halt is why the function cannot go on under this code.
type halt struct {
	then api.WorkflowOperation_Record_Then
	why  string
}

// earlyCancel is the name of a cancel that was heard where the history then ended, which may be between two things that the function does.
const earlyCancel = "early"

// replay runs the function to the end of a history, which starts with its input. A cancel is a reason, or empty.
func replay(r *run, definition Definition, history []*api.WorkflowEvent, cancel string) {
	r.signals, r.versions, r.uses = map[string][]signal{}, map[string]int{}, map[string]int{}
	r.history = history
	if cancel != "" && !slices.ContainsFunc(history, func(e *api.WorkflowEvent) bool { return e.GetKind() == api.WorkflowEvent_cancel }) {
		r.early = &api.WorkflowEvent{Kind: api.WorkflowEvent_cancel, Name: earlyCancel, Error: cancel, AtMs: r.now()}
		r.history = append(slices.Clip(history), r.early)
	}
	input := r.pass().GetValue()
	// What the history before has left.
	if len(r.history) > 0 && r.history[0].GetKind() == api.WorkflowEvent_published && r.history[0].GetName() == keptStatus {
		r.pass()
	}
	for len(r.history) > 0 && r.history[0].GetKind() == api.WorkflowEvent_signal {
		r.apply(r.pass())
	}
	r.root = r.spawn(nil, func(b *Branch) error { b.main(definition, input); return nil })
	for r.advance(); r.halt == nil && len(r.history) > 0; r.advance() {
		if next := r.history[0]; next.GetKind() < api.WorkflowEvent_done {
			r.diverge("the history has %s, and the code %s", describe(next), r.doing())
		} else {
			r.apply(r.pass())
		}
	}
}

// replaying reports whether the function has yet to catch up with what is logged.
func (r *run) replaying() bool { return len(r.history) > 0 && r.history[0] != r.early }

// pass takes the history's next event.
func (r *run) pass() *api.WorkflowEvent {
	event := r.history[0]
	r.history[0], r.history = nil, r.history[1:]
	r.switches.Add(2) // a long replay is not blocked
	if r.quiet.Store(r.replaying()); event == r.early {
		r.add(entry{event: event, heard: true})
	} else {
		r.count(event)
	}
	return event
}

func (r *run) count(event *api.WorkflowEvent) {
	const framing = 4
	r.length, r.bytes = r.length+1, r.bytes+proto.Size(event)+framing
}

func (r *run) add(e entry) {
	if e.accepted = r.accepted; e.event.GetAtMs() == 0 {
		e.event.AtMs = r.now()
	}
	r.unlogged = append(r.unlogged, e)
	r.count(e.event)
}

// hear gives the function a new event.
func (r *run) hear(event *api.WorkflowEvent) {
	r.add(entry{event: event, heard: true})
	r.apply(event)
	r.advance()
}

// advance runs the branches until all wait.
func (r *run) advance() {
	for r.halt == nil && (len(r.runnable) > 0 || r.matchSignal() || r.breakDeadlock()) {
		b := r.runnable[0]
		r.runnable = r.runnable[1:]
		r.current.Store(b)
		r.switches.Add(1)
		b.resume()
		r.switches.Add(1)
		r.current.Store(nil)
	}
}

// breakDeadlock is for when no branch can run, and reports whether some can now.
func (r *run) breakDeadlock() bool {
	if !r.cancelled || r.deadlocked || len(r.ops) > 0 || len(r.joining) == 0 {
		return false
	}
	r.deadlocked = true
	r.wakeJoining()
	return true
}

// overLimit says why a run that goes forward cannot, or is empty.
func (r *run) overLimit() string {
	if r.length < api.MaxHistoryEvents && r.bytes < api.MaxHistoryBytes {
		return ""
	}
	return fmt.Sprintf("the history has reached the limit of %d events or %d MiB; a long workflow needs workflow.Continue", api.MaxHistoryEvents, api.MaxHistoryBytes>>20)
}

// stop parks the run. What goes wrong in a replay has gone right before, so it is the code that has changed.
func (r *run) stop(why string) {
	if r.replaying() {
		r.diverge("the history has %s, and the code fails: %s", describe(r.history[0]), why)
	} else if r.halt == nil {
		r.halt = &halt{api.WorkflowOperation_Record_stuck, why}
	}
}

func (r *run) diverge(format string, args ...any) {
	if r.halt == nil {
		r.halt = &halt{api.WorkflowOperation_Record_diverged, fmt.Sprintf("at event %d, ", r.length) + fmt.Sprintf(format, args...)}
	}
}

func (r *run) doing() string {
	if len(r.ops) == 0 {
		return "does nothing more"
	}
	return "waits for " + describe(r.ops[0].began)
}

var eventWords = map[api.WorkflowEvent_Kind]string{
	api.WorkflowEvent_step: "the step", api.WorkflowEvent_atomic: "the atomic step", api.WorkflowEvent_undo: "the undo of",
	api.WorkflowEvent_timer: "the sleep", api.WorkflowEvent_await: "the await of", api.WorkflowEvent_child: "the child",
	api.WorkflowEvent_recorded: "the recorded value", api.WorkflowEvent_version: "a version of", api.WorkflowEvent_published: "a new status",
	api.WorkflowEvent_no_return: "the point of no return", api.WorkflowEvent_compensating: "a failure", api.WorkflowEvent_completed: "a result",
	api.WorkflowEvent_compensated: "the end of the undos", api.WorkflowEvent_signal: "a wait, and the signal",
}

func describe(event *api.WorkflowEvent) string {
	words, known := eventWords[event.GetKind()]
	if !known {
		words = "a wait, and " + event.GetKind().String()
	}
	if event.GetName() == "" {
		return words
	}
	return fmt.Sprintf("%s %q", words, event.GetName())
}

// close ends the branches' goroutines. Their deferred calls run, and can do nothing to the run.
func (r *run) close() {
	r.closing = true
	r.quiet.Store(true)
	for _, b := range slices.Backward(slices.Clone(r.alive)) {
		b.kill()
	}
}

// Replay checks a history against code, and runs no step.
func Replay(definition Definition, history *api.WorkflowHistory) error {
	events := slices.Clone(history.GetEvents())
	if last := len(events) - 1; last > 0 && events[last].Ends() && events[last].GetName() != "" {
		events = events[:last] // an operator's
	}
	if len(events) == 0 || events[0].GetKind() != api.WorkflowEvent_started || history.GetNextPage() != 0 {
		return fmt.Errorf("the history of %q is not whole", history.GetWorkflow().GetName())
	}
	end := events[len(events)-1].GetAtMs()
	r := &run{info: history.GetWorkflow(), now: func() int64 { return end }, logger: slog.New(slog.DiscardHandler)}
	defer r.close()
	if replay(r, definition, events, ""); r.halt != nil && r.halt.then == api.WorkflowOperation_Record_diverged {
		return fmt.Errorf("the run %q diverges: %s", history.GetWorkflow().GetName(), r.halt.why)
	}
	return nil
}
