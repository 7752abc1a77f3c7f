package engine

import (
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// MaxBranches is how many may be under way in one run. Each event costs a look at all.
const MaxBranches = 1000

// Branch is one line of a function's control flow. Its methods are for its own coroutine.
type Branch struct {
	run    *run
	parent *Branch
	// children is those that have not ended, or whose failure nobody has seen.
	children []*Branch

	resume func() (struct{}, bool)
	kill   func()
	yield  func(struct{}) bool

	cancelled bool
	refusals  int
	op        *op // what it waits for
	ended     int // its place among the run's ends, from 1
	err       error
}

// unwind is the panic that ends a coroutine when its execution does.
type unwind struct{}

// fault is the panic for a mistake in the function.
type fault struct{ error }

// Fail parks the run, as a panic does. It does not return.
func Fail(err error) { panic(fault{err}) }

func (r *run) spawn(parent *Branch, body func(*Branch) error) *Branch {
	b := &Branch{run: r, parent: parent, cancelled: parent != nil && parent.cancelled}
	b.resume, b.kill = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if p := recover(); p != nil && !r.closing {
				r.stop(r.explain(p).Error())
			}
		}()
		pace.GrowStack()
		b.yield = yield
		b.end(body(b))
	})
	r.alive, r.runnable = append(r.alive, b), append(r.runnable, b)
	return b
}

func (r *run) explain(panicked any) error {
	if f, known := panicked.(fault); known {
		return f.error
	}
	if !r.replaying() {
		r.logger.Error("a workflow has panicked", "panic", panicked, "stack", string(debug.Stack()))
	}
	return fmt.Errorf("panic: %v", panicked)
}

// guard calls users' code. A cancel is the way out of a fault, so after one that is a failure like any other.
func (b *Branch) guard(code func() error) (err error) {
	defer func() {
		p := recover()
		if p == nil {
			return
		}
		if err = b.run.explainUnlessClosing(p); !b.run.takeCancel() {
			panic(fault{err})
		}
	}()
	return code()
}

func (r *run) explainUnlessClosing(panicked any) error {
	if r.closing {
		panic(unwind{})
	}
	return r.explain(panicked)
}

// takeCancel hears an early cancel that is next in the history, and reports whether the run is cancelled.
func (r *run) takeCancel() bool {
	if len(r.history) > 0 && r.history[0].GetKind() == api.WorkflowEvent_cancel && r.history[0].GetName() == earlyCancel {
		r.apply(r.pass())
	}
	return r.cancelled
}

// enter begins each call from the function.
func (b *Branch) enter() {
	if b.run.current.Load() != b {
		Fail(errors.New("a workflow's Context was used outside of its function: in a step, in another goroutine, or in a branch that has its own"))
	}
	b.run.takeCancel()
}

func (b *Branch) block() {
	if !b.yield(struct{}{}) {
		panic(unwind{})
	}
}

// emit returns the event as the history has it. It does not return if that has another.
func (b *Branch) emit(e entry) *api.WorkflowEvent {
	r := b.run
	// In a replay too, since after a cancel the run goes on from this fault.
	ending := e.event.GetKind() == api.WorkflowEvent_undo || e.event.GetKind() >= api.WorkflowEvent_compensating
	if why := r.overLimit(); why != "" && !ending {
		Fail(errors.New(why))
	}
	if len(r.history) > 0 {
		if next := r.history[0]; next.GetKind() != e.event.GetKind() || next.GetName() != e.event.GetName() {
			b.Diverge(fmt.Sprintf("the history has %s, and the code has %s", describe(next), describe(e.event)))
		}
		return r.pass()
	}
	r.add(e)
	return e.event
}

// Diverge parks the run until other code takes it. It does not return.
func (b *Branch) Diverge(why string) {
	b.run.diverge("%s", why)
	for {
		b.block()
	}
}

func (b *Branch) cancel() {
	if b.cancelled = true; b.op != nil && b.op.began.GetKind() != api.WorkflowEvent_undo {
		b.op.interrupted = true
	}
	for _, child := range b.children {
		child.cancel()
	}
	b.run.wakeJoining()
}

// refuse is the error of a call that a cancelled branch makes. That does not wait, so a loop which ignores it would never end.
func (b *Branch) refuse(step string) error {
	const patience = 100_000
	if b.refusals++; b.refusals > patience {
		Fail(errors.New("it keeps ignoring workflow.ErrCancelled"))
	}
	return &Error{Step: step, Message: "it was cancelled", failure: api.WorkflowEvent_cancelled}
}

func (r *run) wakeJoining() { r.runnable, r.joining = append(r.runnable, r.joining...), nil }

// leftAlone reports whether a cancelled branch would wait for one that is not, such as its sibling, or for one that never ends.
func (b *Branch) leftAlone(all []*Branch) bool {
	return b.cancelled && slices.ContainsFunc(all, func(other *Branch) bool { return other.ended == 0 && (!other.cancelled || b.run.deadlocked) })
}

func (b *Branch) end(err error) {
	r := b.run
	r.ends++
	b.ended, b.err = r.ends, err
	r.alive = slices.DeleteFunc(r.alive, func(other *Branch) bool { return other == b })
	if err == nil {
		b.seen()
	}
	r.wakeJoining()
}

func (b *Branch) seen() {
	if b.parent != nil {
		b.parent.children = slices.DeleteFunc(b.parent.children, func(other *Branch) bool { return other == b })
	}
}

func (b *Branch) waitUntil(holds func() bool) {
	for !holds() {
		b.run.joining = append(b.run.joining, b)
		b.block()
	}
}

// earliest returns the first of some branches to have ended, or to have failed. It may be nil.
func earliest(all []*Branch, failed bool) (first *Branch) {
	for _, b := range all {
		if b.ended != 0 && (!failed || b.err != nil) && (first == nil || b.ended < first.ended) {
			first = b
		}
	}
	return first
}

func allEnded(all []*Branch) bool {
	return !slices.ContainsFunc(all, func(b *Branch) bool { return b.ended == 0 })
}

// stopAll cancels those that have not ended, and waits for them.
func (b *Branch) stopAll(all []*Branch) {
	for _, each := range all {
		if each.ended == 0 {
			each.cancel()
		}
	}
	b.waitUntil(func() bool { return allEnded(all) })
	for _, each := range all {
		each.seen()
	}
}

// Go begins a branch, which runs once this one waits.
func (b *Branch) Go(body func(*Branch) error) *Branch {
	if b.enter(); len(b.run.alive) > MaxBranches {
		Fail(fmt.Errorf("%d branches are under way, which is the limit", MaxBranches))
	}
	child := b.run.spawn(b, func(child *Branch) error { return child.join(child.guard(func() error { return body(child) })) })
	b.children = append(b.children, child)
	return child
}

// join ends a function: none of its branches outlives it, and no failure of theirs goes unseen.
func (b *Branch) join(err error) error {
	if b.enter(); err == nil {
		return b.All(slices.Clone(b.children))
	}
	b.stopAll(slices.Clone(b.children))
	return err
}

// All waits for some branches. If one fails, it cancels the others, and returns that error.
func (b *Branch) All(all []*Branch) error {
	b.enter()
	b.waitUntil(func() bool { return earliest(all, true) != nil || allEnded(all) || b.leftAlone(all) })
	if b.leftAlone(all) {
		return b.refuse("")
	}
	failed := earliest(all, true)
	if b.stopAll(all); failed != nil {
		return failed.err
	}
	return nil
}

// First waits for one of some branches to end. It cancels the others, and undoes what they did.
func (b *Branch) First(all []*Branch) (int, error) {
	if b.enter(); len(all) == 0 {
		Fail(errors.New("workflow.First has no branch to wait for"))
	}
	b.waitUntil(func() bool { return earliest(all, false) != nil || b.leftAlone(all) })
	if b.leftAlone(all) {
		return 0, b.refuse("")
	}
	winner := earliest(all, false)
	b.stopAll(all)
	raceOf := func(by *Branch) *Branch {
		for by != nil && !slices.Contains(all, by) {
			by = by.parent
		}
		return by
	}
	lost := func(by *Branch) bool { return raceOf(by) != nil && raceOf(by) != winner }
	if b.run.giveBack(lost); b.parent == nil { // the winner's are in no other race
		b.run.taken = slices.DeleteFunc(b.run.taken, func(s signal) bool { return raceOf(s.taker) == winner })
	}
	b.undo(lost)
	return slices.Index(all, winner), winner.err
}

// main is the root's life.
func (b *Branch) main(definition Definition, input string) {
	r := b.run
	var result string
	var next *continuation
	var err error
	if !r.takeCancel() {
		err = b.guard(func() (err error) {
			result, err = definition.Body(b, input)
			return err
		})
	}
	if errors.As(err, &next) {
		err = nil
	}
	if err = b.join(err); r.cancelled {
		err = &Error{Message: "it was cancelled: " + r.reason, failure: api.WorkflowEvent_cancelled}
	}
	switch {
	case err != nil && r.noReturn:
		Fail(fmt.Errorf("it has failed past its point of no return: %w", err))
	case err != nil:
		failed := b.emit(entry{event: &api.WorkflowEvent{Kind: api.WorkflowEvent_compensating, Error: line(err.Error()), Causes: causesOf(err)}})
		b.undo(func(*Branch) bool { return true })
		b.finish(&api.WorkflowEvent{Kind: api.WorkflowEvent_compensated, Error: failed.GetError(), Causes: failed.GetCauses()})
	case next != nil:
		b.restart(next.input)
	default:
		b.finish(&api.WorkflowEvent{Kind: api.WorkflowEvent_completed, Value: result})
	}
}

func (b *Branch) finish(end *api.WorkflowEvent) {
	b.enter()
	b.emit(entry{event: end, with: b.run.info.ReportEnd(end)})
	b.run.over = true
}

// continuation is the error with which a function asks to begin afresh.
type continuation struct{ input string }

func (*continuation) Error() string {
	return "workflow.Continue counts only when the workflow's own function returns it"
}

// Continue returns that error.
func Continue(input string) error { return &continuation{input} }

const (
	// The start of a new history has to fit one record.
	maxKeptSignals, maxKeptBytes = 5000, 4 << 20
	// keptStatus is the name of a status that the history before has published last.
	keptStatus = "kept"
)

// restart replaces the history. The signals that the function has not awaited go with it.
func (b *Branch) restart(input string) {
	r := b.run
	if len(r.history) > 0 {
		b.Diverge(fmt.Sprintf("the history has %s, and the code begins afresh", describe(r.history[0])))
	}
	carried, bytes := []*api.WorkflowEvent{{Kind: api.WorkflowEvent_started, Value: input}}, 0
	for _, e := range r.unlogged {
		carried[0].UntilMs = max(carried[0].GetUntilMs(), e.event.TimeUp())
	}
	for _, e := range slices.Backward(r.unlogged) {
		if e.event.GetKind() == api.WorkflowEvent_published {
			carried = append(carried, &api.WorkflowEvent{Kind: api.WorkflowEvent_published, Name: keptStatus, Value: e.event.GetValue()})
			break
		}
	}
	kept := r.keptSignals()
	for _, signal := range kept {
		carried, bytes = append(carried, signal.event), bytes+proto.Size(signal.event)
	}
	if len(kept) > maxKeptSignals || bytes > maxKeptBytes {
		Fail(fmt.Errorf("it has %d signals of %d bytes that it has not awaited; workflow.Continue keeps at most %d, and %d MiB", len(kept), bytes, maxKeptSignals, maxKeptBytes>>20))
	}
	r.unlogged, r.over = nil, true
	for _, event := range carried {
		r.add(entry{event: event})
	}
}
