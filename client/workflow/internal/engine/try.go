package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/pace"
)

// The defaults of a Policy.
const (
	defaultBackoff, defaultMaxBackoff = 100 * time.Millisecond, time.Minute
	defaultUndoAttempts               = 20
	defaultTimeout                    = time.Minute
)

const (
	// grace is how long a step may take to return once its context has ended. It outlasts the clean-up of an atomic one.
	grace = 5 * time.Second
	// progressPause is between two heartbeats that are logged.
	progressPause = 10 * time.Second
)

// Step is a step as the function has asked for it.
type Step struct {
	Name string
	Work
	// Undo may be nil.
	Undo *Work
	// Fits says what is wrong with a result. It is nil if any will do.
	Fits func(string) error
	Policy
}

// Work has one of its functions, which return JSON text.
type Work struct {
	Do       func(context.Context) (string, error)
	Transact func(context.Context, *client.Unit) (string, error)
}

// Policy is described in package workflow.
type Policy struct {
	Attempts, UndoAttempts                         int
	Backoff, MaxBackoff, Timeout, HeartbeatTimeout time.Duration
}

// Try is one call of a step's or an undo's function, which finds it in its context.
type Try struct {
	*Step
	Run         *api.Workflow
	Key, Undoes string
	Number      int
	// Progress is what an earlier try's heartbeat has said.
	Progress string
	// Record returns the operation that logs an atomic step's result. It is to be called last, and once at most.
	Record func(value string) (*api.WorkflowOperation, error)
	// Heartbeat takes JSON text.
	Heartbeat func(progress string)
}

type tryKey struct{}

// TryOf returns nil outside of a step.
func TryOf(ctx context.Context) *Try {
	t, _ := ctx.Value(tryKey{}).(*Try)
	return t
}

// Outcome is how a Try has ended.
type Outcome struct {
	Value string
	// Unfinished is as in client.Result.
	Unfinished string
	Err        error
}

// ErrHang is for a Host of tests: the try neither ends nor keeps its run awake.
var ErrHang = errors.New("the step hangs")

// try is a Try as its Execution sees it.
type try struct {
	op     *op
	cancel context.CancelCauseFunc
	hangs  bool

	mu       sync.Mutex
	progress string
	told     time.Time // of its progress
}

// message is what an Execution waits for. A try sends an outcome, a request for its record, or else progress.
type message struct {
	try     *try
	outcome *Outcome
	value   string
	record  chan<- *api.WorkflowOperation

	news    *api.WorkflowNews
	watched bool // the wait for news is over
}

func (x *Execution) start(o *op) {
	ctx, cancel := context.WithCancelCause(x.working)
	t := &try{op: o, cancel: cancel, progress: o.progress}
	o.try = t
	public := &Try{Step: o.step, Run: x.Task.GetWorkflow(), Key: o.key, Undoes: o.undoes, Number: int(o.tries) + 1, Progress: o.progress}
	var once sync.Once
	end := func(outcome Outcome) { once.Do(func() { x.post(x.done, message{try: t, outcome: &outcome}) }) }
	go func() {
		pace.GrowStack()
		defer cancel(nil)
		timeout := o.step.timeout()
		ctx, stop := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the try has passed its time-out of %v", timeout))
		defer stop()
		// A function that ignores its context must not hold the run for ever.
		defer context.AfterFunc(ctx, func() {
			time.AfterFunc(grace, func() { end(Outcome{Err: fmt.Errorf("%w, and it has not returned", context.Cause(ctx))}) })
		})()
		outcome := Outcome{Err: &Parking{errors.New("the step has ended its goroutine")}}
		defer func() {
			if p := recover(); p != nil {
				x.run.logger.Error("a step has panicked", "step", public.Name, "panic", p, "stack", string(debug.Stack()))
				outcome = Outcome{Err: &Parking{fmt.Errorf("panic: %v", p)}}
			}
			end(outcome)
		}()
		outcome = x.call(ctx, t, public)
	}()
}

func (s *Step) timeout() time.Duration {
	switch {
	case s.Timeout > 0:
		return s.Timeout
	case s.Transact != nil:
		return api.DefaultTimeout
	case s.HeartbeatTimeout > 0:
		return 1<<63 - 1
	default:
		return defaultTimeout
	}
}

func (x *Execution) call(ctx context.Context, t *try, public *Try) Outcome {
	alive := func() {}
	if limit := public.HeartbeatTimeout; limit > 0 {
		silence := time.AfterFunc(limit, func() { t.cancel(fmt.Errorf("the try has sent no heartbeat for %v", limit)) })
		defer silence.Stop()
		alive = func() { silence.Reset(limit) }
	}
	public.Heartbeat = func(progress string) {
		alive()
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.progress = progress; time.Since(t.told) >= progressPause && x.offer(message{try: t, value: progress}) {
			t.told = time.Now()
		}
	}
	public.Record = func(value string) (*api.WorkflowOperation, error) {
		record := make(chan *api.WorkflowOperation, 1)
		x.post(ctx.Done(), message{try: t, value: value, record: record})
		select {
		case operation := <-record:
			return operation, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	outcome := x.Host.Try(context.WithValue(ctx, tryKey{}, public), public)
	if cause := context.Cause(ctx); outcome.Err != nil && cause != nil && !errors.Is(outcome.Err, cause) {
		outcome.Err = fmt.Errorf("%w: %w", cause, outcome.Err)
	}
	if outcome.Err != nil && !errors.Is(outcome.Err, ErrHang) {
		outcome.Err = flatten(outcome.Err)
	}
	return outcome
}

// flatten is for a try's goroutine. An error's methods are users' code too, and may panic, as on a nil pointer.
func flatten(err error) error {
	flat := &Error{Message: err.Error(), causes: causesOf(err)}
	if _, parks := errors.AsType[*Parking](err); parks {
		return &Parking{flat}
	}
	if _, refused := errors.AsType[*Refusal](err); refused {
		return &Refusal{flat}
	}
	return flat
}

// conclude gives the function the end of a try that has not committed its own record.
func (x *Execution) conclude(t *try, outcome Outcome) {
	o := t.op
	if errors.Is(outcome.Err, ErrHang) {
		t.hangs = true
		return
	}
	if o.try = nil; outcome.Err == nil {
		x.run.hear(&api.WorkflowEvent{Kind: api.WorkflowEvent_done, Op: o.number, Value: outcome.Value, Tries: o.tries + 1})
		return
	}
	if x.working.Err() != nil { // that is no fault of the step's
		return
	}
	t.mu.Lock()
	progress := t.progress
	t.mu.Unlock()
	x.hearProgress(o, progress)
	// If an atomic try has committed after all, this event cannot be logged. If it is, that try cannot commit any more.
	x.run.hear(x.run.failure(o, outcome.Err))
}

func (x *Execution) hearProgress(o *op, progress string) {
	if progress != o.progress && x.run.overLimit() == "" {
		x.run.hear(&api.WorkflowEvent{Kind: api.WorkflowEvent_progress, Op: o.number, Value: progress})
	}
}

// failure says what follows a try's error.
func (r *run) failure(o *op, err error) *api.WorkflowEvent {
	event := &api.WorkflowEvent{Kind: api.WorkflowEvent_failed, Op: o.number, Tries: o.tries + 1, Error: line(err.Error())}
	policy, undoing := o.step.Policy, o.began.GetKind() == api.WorkflowEvent_undo
	attempts := policy.Attempts
	if undoing {
		attempts = cmp.Or(policy.UndoAttempts, defaultUndoAttempts)
	}
	_, parks := errors.AsType[*Parking](err)
	_, refused := errors.AsType[*Refusal](err)
	switch exhausted := attempts > 0 && o.failures+1 >= attempts; {
	case o.interrupted:
		event.Failure, event.Error = api.WorkflowEvent_cancelled, "it was cancelled"
		return event
	case parks || undoing && refused || exhausted && !refused && (undoing || r.noReturn):
		event.Kind = api.WorkflowEvent_parked
		return event
	case refused:
		event.Failure = api.WorkflowEvent_refused
	case exhausted:
		event.Failure = api.WorkflowEvent_exhausted
	default:
		first := cmp.Or(policy.Backoff, defaultBackoff)
		backoff := pace.Backoff{First: first, Max: cmp.Or(policy.MaxBackoff, max(first, defaultMaxBackoff)), Jitter: 0.2}
		event.Kind, event.UntilMs = api.WorkflowEvent_retrying, r.after(backoff.Delay(o.failures))
		return event
	}
	event.Causes = causesOf(err)
	return event
}
