package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/api"
)

// op is something that a branch waits for.
type op struct {
	number  uint32
	began   *api.WorkflowEvent
	branch  *Branch
	outcome *api.WorkflowEvent
	// until is when a timer or an await ends, or a step's back-off. 0 is never, or for a step now.
	until int64
	// interrupted means that it is to end as soon as it can. That takes an event, like any other end.
	interrupted bool

	// The rest is for a step or an undo.
	step        *Step
	key, undoes string
	tries       uint32
	failures    int // since an operator's last retry
	lastError   string
	parked      bool
	progress    string

	// These two are an Execution's, and no part of the history.
	try  *try
	told bool // a child has been cancelled
}

// undo takes back a step that a branch has begun.
type undo struct {
	step *Step
	key  string
	by   *Branch
}

type signal struct {
	event  *api.WorkflowEvent
	number int
	// taker is set once an await has got it.
	taker *Branch
}

// begin returns an error if the branch is cancelled.
func (b *Branch) begin(e entry) (*op, error) {
	b.enter()
	if err := api.ValidateWorkflowText("name of a step", e.event.GetName()); err != nil {
		Fail(err)
	}
	if b.cancelled && e.event.GetKind() != api.WorkflowEvent_undo {
		return nil, b.refuse(e.event.GetName())
	}
	o := &op{number: uint32(b.run.length), branch: b}
	o.began = b.emit(e)
	o.until = o.began.GetUntilMs()
	return o, nil
}

func (b *Branch) wait(o *op) (string, error) {
	b.op, b.run.ops = o, append(b.run.ops, o)
	for o.outcome == nil {
		b.block()
	}
	if e := o.outcome; e.GetFailure() != api.WorkflowEvent_none || e.GetKind() == api.WorkflowEvent_failed {
		return "", &Error{Step: o.began.GetName(), Message: e.GetError(), failure: e.GetFailure(), causes: e.GetCauses()}
	}
	return o.outcome.GetValue(), nil
}

func (r *run) settle(o *op, outcome *api.WorkflowEvent) {
	o.outcome, o.branch.op = outcome, nil
	r.ops, r.runnable = slices.DeleteFunc(r.ops, func(other *op) bool { return other == o }), append(r.runnable, o.branch)
}

// find returns nil if no such operation is under way.
func (r *run) find(number uint32) *op {
	if at, found := slices.BinarySearchFunc(r.ops, number, func(o *op, number uint32) int { return cmp.Compare(o.number, number) }); found {
		return r.ops[at]
	}
	return nil
}

// apply changes the run as an event that it hears says.
func (r *run) apply(event *api.WorkflowEvent) {
	switch o, kind := r.find(event.GetOp()), event.GetKind(); {
	case kind == api.WorkflowEvent_signal:
		r.signals[event.GetName()] = append(r.signals[event.GetName()], signal{event: event, number: r.length})
	case kind == api.WorkflowEvent_cancel:
		r.cancelled, r.reason = true, event.GetError()
		r.root.cancel()
	case kind == api.WorkflowEvent_retry:
		for _, o := range r.ops {
			if o.step != nil {
				o.until, o.failures, o.parked = 0, 0, false
			}
		}
	case kind == api.WorkflowEvent_resolved:
		r.resolve(event)
	case o == nil:
		r.diverge("the history has news of event %d, and the code %s", event.GetOp(), r.doing())
	case kind == api.WorkflowEvent_retrying || kind == api.WorkflowEvent_parked:
		o.tries, o.failures, o.lastError = event.GetTries(), o.failures+1, event.GetError()
		o.until, o.parked = event.GetUntilMs(), kind == api.WorkflowEvent_parked
	case kind == api.WorkflowEvent_progress:
		o.progress = event.GetValue()
	default:
		r.settle(o, event)
	}
}

func (o *op) resolvedBy(event *api.WorkflowEvent) bool {
	return event.GetKind() == api.WorkflowEvent_resolved && o.step != nil && o.began.GetName() == event.GetName() &&
		(o.began.GetKind() != api.WorkflowEvent_undo || o.number < event.GetOp())
}

// resolve takes the step of that name that has parked the run, or else the oldest.
func (r *run) resolve(event *api.WorkflowEvent) {
	var match *op
	for _, o := range r.ops {
		if o.resolvedBy(event) && (match == nil || o.parked && !match.parked) {
			match = o
		}
	}
	switch {
	case match == nil:
		r.unmatched = fmt.Sprintf("no step %q is under way to be resolved; the code %s", event.GetName(), r.doing())
	case match.began.GetKind() == api.WorkflowEvent_undo && event.GetFailure() != api.WorkflowEvent_none:
		r.unmatched = fmt.Sprintf("the undo of %q can be resolved only as done", event.GetName())
	case match.step.Fits != nil && match.step.Fits(event.GetValue()) != nil:
		r.unmatched = "the step is not resolved: " + match.step.Fits(event.GetValue()).Error()
	default:
		r.settle(match, event)
	}
}

// matchSignal gives the oldest signal that is awaited to its await. That waits until every branch
// does, so that an await which loses a race takes no signal with it.
func (r *run) matchSignal() bool {
	var taker *op
	for _, o := range r.ops {
		if kept := r.signals[o.began.GetName()]; len(kept) > 0 && o.began.GetKind() == api.WorkflowEvent_await && !o.interrupted &&
			(taker == nil || kept[0].number < r.signals[taker.began.GetName()][0].number) {
			taker = o
		}
	}
	if taker == nil {
		return false
	}
	kept := r.signals[taker.began.GetName()]
	r.signals[taker.began.GetName()] = kept[1:]
	if taken := kept[0]; taker.branch != r.root {
		taken.taker = taker.branch
		r.taken = append(r.taken, taken)
	}
	r.settle(taker, kept[0].event)
	return true
}

// giveBack has the signals that some branches have taken kept again, each in its place.
func (r *run) giveBack(of func(*Branch) bool) {
	r.taken = slices.DeleteFunc(r.taken, func(s signal) bool {
		if !of(s.taker) {
			return false
		}
		kept := r.signals[s.event.GetName()]
		at, _ := slices.BinarySearchFunc(kept, s, func(a, b signal) int { return cmp.Compare(a.number, b.number) })
		r.signals[s.event.GetName()] = slices.Insert(kept, at, s)
		return true
	})
}

func (r *run) keptSignals() (all []signal) {
	for _, kept := range r.signals {
		all = append(all, kept...)
	}
	slices.SortFunc(all, func(a, b signal) int { return cmp.Compare(a.number, b.number) })
	return all
}

// nextKey goes by a step's name and not by its place, so that it outlasts a change to the code before it.
func (r *run) nextKey(name string) string {
	r.uses[name]++
	return digest(r.info.GetId(), strconv.Itoa(int(r.info.GetGeneration())), name, strconv.Itoa(r.uses[name]))
}

func digest(parts ...string) string {
	const keyBytes = 16
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:keyBytes])
}

// Step waits for a step's result.
func (b *Branch) Step(step *Step) (string, error) {
	r, atomic := b.run, step.Transact != nil
	event := &api.WorkflowEvent{Kind: api.WorkflowEvent_step, Name: step.Name}
	if atomic {
		event.Kind = api.WorkflowEvent_atomic
	}
	o, err := b.begin(entry{event: event, lazy: atomic || step.Undo == nil})
	if err != nil {
		return "", err
	}
	if o.step, o.key = step, r.nextKey(step.Name); !atomic {
		b.owe(step, o.key) // it may take effect however it ends
	}
	value, err := b.wait(o)
	if atomic && err == nil {
		b.owe(step, o.key)
	}
	return value, err
}

func (b *Branch) owe(step *Step, key string) {
	if step.Undo != nil {
		b.run.undos = append(b.run.undos, undo{step, key, b})
	}
}

// undo takes back some branches' steps, the latest first.
func (b *Branch) undo(of func(*Branch) bool) {
	var due []undo
	b.run.undos = slices.DeleteFunc(b.run.undos, func(u undo) bool {
		if of(u.by) {
			due = append(due, u)
		}
		return of(u.by)
	})
	for _, u := range slices.Backward(due) {
		o, _ := b.begin(entry{event: &api.WorkflowEvent{Kind: api.WorkflowEvent_undo, Name: u.step.Name}, lazy: true})
		o.step, o.key, o.undoes = &Step{Name: u.step.Name, Work: *u.step.Undo, Policy: u.step.Policy}, digest(u.key), u.key
		_, _ = b.wait(o) // an undo parks its run, and never fails
	}
}

// after rounds up to a millisecond.
func (r *run) after(d time.Duration) int64 {
	if d <= 0 {
		return r.now()
	}
	return r.now() + (d - 1).Milliseconds() + 1
}

// Sleep waits for a timer.
func (b *Branch) Sleep(name string, d time.Duration) error {
	o, err := b.begin(entry{event: &api.WorkflowEvent{Kind: api.WorkflowEvent_timer, Name: name, UntilMs: b.run.after(d)}})
	if err == nil {
		_, err = b.wait(o)
	}
	return err
}

// Await waits for a signal, for ever if the time-out is 0.
func (b *Branch) Await(name string, timeout time.Duration) (string, error) {
	event := &api.WorkflowEvent{Kind: api.WorkflowEvent_await, Name: name}
	if timeout != 0 {
		event.UntilMs = b.run.after(timeout)
	}
	o, err := b.begin(entry{event: event})
	if err != nil {
		return "", err
	}
	return b.wait(o)
}

// Child starts a run, in the transaction that logs that, and waits for its end. The step has only its name and its undo.
func (b *Branch) Child(step *Step, kind, input string) (string, error) {
	b.enter()
	r := b.run
	key := r.nextKey(step.Name)
	const unique = 12
	name := r.info.GetName() + "/" + step.Name
	name = strings.ToValidUTF8(name[:min(len(name), api.MaxWorkflowTextBytes-unique-1)], "") + "-" + key[:unique]
	quoted, _ := json.Marshal(name) // text always encodes
	o, err := b.begin(entry{event: &api.WorkflowEvent{Kind: api.WorkflowEvent_child, Name: step.Name, Value: string(quoted)},
		with: &api.WorkflowOperation{Name: name, Kind: &api.WorkflowOperation_Start_{Start: &api.WorkflowOperation_Start{Type: kind, Input: input, Labels: r.info.GetLabels(),
			Parent: &api.WorkflowParent{Name: r.info.GetName(), Id: r.info.GetId(), Generation: r.info.GetGeneration(), Op: uint32(r.length)}}}}})
	if err != nil {
		return "", err
	}
	value, err := b.wait(o)
	if err == nil {
		b.owe(step, key)
	}
	return value, err
}

// Record returns what compute gave when the function first came here.
func (b *Branch) Record(name string, compute func() string) string {
	b.enter()
	if err := api.ValidateWorkflowText("name of a recorded value", name); err != nil {
		Fail(err)
	}
	event := &api.WorkflowEvent{Kind: api.WorkflowEvent_recorded, Name: name}
	if len(b.run.history) == 0 {
		b.outside(func() { event.Value = compute() }, &event.Error)
	}
	if event = b.emit(entry{event: event}); event.GetError() != "" {
		Fail(errors.New(event.GetError()))
	}
	return event.GetValue()
}

// outside calls code that a replay skips, and that must therefore leave the run alone. A cancelled run goes on from a panic there, which must then be logged.
func (b *Branch) outside(code func(), panicked *string) {
	r := b.run
	r.current.Store(nil)
	defer func() {
		if r.current.Store(b); r.cancelled {
			if p := recover(); p != nil {
				*panicked = line(r.explain(p).Error())
			}
		}
	}()
	code()
}

// Clock is the present time, which only Record may hand to the function.
func (b *Branch) Clock() time.Time { return time.UnixMilli(b.run.now()) }

// Version is newest for a run that first comes here under this code, and otherwise what it was then.
func (b *Branch) Version(change string, oldest, newest int) int {
	b.enter()
	if err := api.ValidateWorkflowText("name of a change", change); err != nil || oldest > newest {
		Fail(cmp.Or(err, fmt.Errorf("the oldest version of %q is above its newest", change)))
	}
	r := b.run
	version, known := r.versions[change]
	switch {
	case known:
	case len(r.history) > 0 && r.history[0].GetKind() == api.WorkflowEvent_version && r.history[0].GetName() == change:
		version, _ = strconv.Atoi(r.pass().GetValue())
	case len(r.history) > 0 || oldest == newest: // with no choice nothing is logged, so that the call can go in the end
		version = oldest
	default:
		version = newest
		b.emit(entry{event: &api.WorkflowEvent{Kind: api.WorkflowEvent_version, Name: change, Value: strconv.Itoa(newest)}})
	}
	if r.versions[change] = version; version < oldest || version > newest {
		b.Diverge(fmt.Sprintf("the history has version %d of %q, and the code has those from %d to %d", version, change, oldest, newest))
	}
	return version
}

// Publish sets the run's status.
func (b *Branch) Publish(status string) {
	b.enter()
	b.emit(entry{event: &api.WorkflowEvent{Kind: api.WorkflowEvent_published, Value: status}})
}

// NoReturn fails if the run is cancelled already.
func (b *Branch) NoReturn() error {
	switch b.enter(); {
	case b.parent != nil:
		Fail(errors.New("the point of no return belongs in the workflow's own function, not in a branch"))
	case b.cancelled:
		return b.refuse("")
	case !b.run.noReturn:
		b.emit(entry{event: &api.WorkflowEvent{Kind: api.WorkflowEvent_no_return}})
		b.run.noReturn = true
	}
	return nil
}

// Info has the run's name, type, id, labels and generation.
func (b *Branch) Info() *api.Workflow { return b.run.info }

// Logger is silent in a replay.
func (b *Branch) Logger() *slog.Logger {
	return slog.New(quietHandler{b.run.logger.Handler(), &b.run.quiet})
}
