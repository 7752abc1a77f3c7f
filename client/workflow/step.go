package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
)

// Step calls fn until it succeeds, is refused, or has used up its tries, and logs the result. After a crash it
// may be called again though it has succeeded, so give outside services its [IdempotencyKey].
// Names need not differ: a loop may use one again and again.
func Step[T any](w *Context, name string, fn func(context.Context) (T, error), options ...Option) (T, error) {
	step := newStep(name, options)
	step.Do = func(ctx context.Context) (string, error) { return loggable(fn(ctx)) }
	return resultOfStep[T](w, step)
}

// Atomic is a step whose result commits in one transaction with what fn does through the unit, as in [client.Client.Atomic]. So that
// takes effect exactly once, though fn may be called again after a roll-back. The next step finds it in every database.
//
// A failed check, a violated constraint and the like are refusals without [Refuse]. An [Undo] must take a unit too.
func Atomic[T any](w *Context, name string, fn func(context.Context, *client.Unit) (T, error), options ...Option) (T, error) {
	step := newStep(name, options)
	if step.Undo != nil && step.Undo.Transact == nil {
		engine.Fail(fmt.Errorf("the undo of the atomic step %q must take a *client.Unit, or it could take effect twice", name))
	}
	step.Transact = func(ctx context.Context, unit *client.Unit) (string, error) { return loggable(fn(ctx, unit)) }
	return resultOfStep[T](w, step)
}

func newStep(name string, options []Option) *engine.Step {
	step := &engine.Step{Name: name}
	for _, option := range options {
		option.apply(step)
	}
	if p := step.Policy; min(p.Attempts, p.UndoAttempts) < 0 || min(p.Backoff, p.MaxBackoff, p.Timeout, p.HeartbeatTimeout) < 0 {
		engine.Fail(fmt.Errorf("an option of the step %q is negative", name))
	}
	return step
}

// loggable has a result that could not come back in a replay park the run, before anything is logged.
func loggable[T any](value T, err error) (string, error) {
	if err != nil {
		return "", err
	}
	text, err := engine.Encode("step's result", value, api.MaxWorkflowValueBytes)
	if err == nil {
		err = fits[T](text)
	}
	if err != nil {
		return "", &engine.Parking{Err: err}
	}
	return text, nil
}

func fits[T any](result string) error {
	_, err := engine.Decode[T]("step's result", result)
	return err
}

func resultOfStep[T any](w *Context, step *engine.Step) (T, error) {
	step.Fits = fits[T]
	text, err := w.branch.Step(step)
	if err != nil {
		return *new(T), err
	}
	return fitting[T](w.branch, fmt.Sprintf("result of %q", step.Name), text), nil
}

// Refuse marks a step's error as final, so that it goes to the workflow's function with no further try. Refuse(nil) is nil.
func Refuse(err error) error {
	if err == nil {
		return nil
	}
	return &engine.Refusal{Err: err}
}

// Option is a setting of a step, which its undo shares.
type Option interface{ apply(*engine.Step) }

type optionFunc func(*engine.Step)

func (f optionFunc) apply(step *engine.Step) { f(step) }

// Undo takes a step back if its run fails or is cancelled. A plain step's undo runs if the step may have: also
// if that failed or never began, so there may be nothing to undo. An atomic step's runs only if that has committed.
// One that takes a unit is atomic itself. An undo that is refused, or has used up its tries, parks the run as stuck.
func Undo[F func(context.Context) error | func(context.Context, *client.Unit) error](fn F) Option {
	work := &engine.Work{}
	switch undo := any(fn).(type) {
	case func(context.Context) error:
		work.Do = func(ctx context.Context) (string, error) { return "", undo(ctx) }
	case func(context.Context, *client.Unit) error:
		work.Transact = func(ctx context.Context, unit *client.Unit) (string, error) { return "", undo(ctx, unit) }
	}
	return optionFunc(func(step *engine.Step) { step.Undo = work })
}

// Retry is an Option that says how often a step is tried. A field that is 0 has what an earlier Retry gave, or else its default.
type Retry struct {
	// Attempts has no limit by default. A try that a crash cuts short does not count.
	Attempts int
	// UndoAttempts is 20 by default.
	UndoAttempts int
	// Backoff doubles after each failure, from 100 ms up to a MaxBackoff of a minute by default. Chance takes up to a fifth off.
	Backoff, MaxBackoff time.Duration
}

func (r Retry) apply(step *engine.Step) {
	step.Attempts, step.UndoAttempts = cmp.Or(r.Attempts, step.Attempts), cmp.Or(r.UndoAttempts, step.UndoAttempts)
	step.Backoff, step.MaxBackoff = cmp.Or(r.Backoff, step.Backoff), cmp.Or(r.MaxBackoff, step.MaxBackoff)
}

// Timeout ends the context of each try. The default is a minute, or none with a HeartbeatTimeout.
// For an atomic step it is 10 s, and at most 5 minutes.
func Timeout(d time.Duration) Option {
	return optionFunc(func(step *engine.Step) { step.Timeout = d })
}

// HeartbeatTimeout ends the context of a try that has not called [Heartbeat] for so long.
func HeartbeatTimeout(d time.Duration) Option {
	return optionFunc(func(step *engine.Step) { step.HeartbeatTimeout = d })
}

func tryOf(ctx context.Context) *engine.Try {
	t := engine.TryOf(ctx)
	if t == nil {
		panic(errors.New("workflow: the context is not that of a step or an undo"))
	}
	return t
}

// IdempotencyKey takes the context of a step or an undo. It is 32 hex digits that are the same
// for each of its tries, on any worker, and differ from those of all others.
func IdempotencyKey(ctx context.Context) string { return tryOf(ctx).Key }

// UndoneKey takes the context of an undo, and returns the IdempotencyKey of its step.
func UndoneKey(ctx context.Context) string { return tryOf(ctx).Undoes }

// Attempt counts a step's tries from 1.
func Attempt(ctx context.Context) int { return tryOf(ctx).Number }

// Heartbeat says that a long step is alive, and how far it has got, in up to 4 KiB. That is logged every 10 s, and when the try fails.
func Heartbeat(ctx context.Context, progress any) error {
	text, err := engine.Encode("progress", progress, api.MaxWorkflowStatusBytes)
	if err != nil {
		return &engine.Parking{Err: err}
	}
	tryOf(ctx).Heartbeat(text)
	return ctx.Err()
}

// Progress returns what was last logged of an earlier try's heartbeats, or else the zero value.
func Progress[T any](ctx context.Context) (T, error) {
	return engine.Decode[T]("progress", tryOf(ctx).Progress)
}
