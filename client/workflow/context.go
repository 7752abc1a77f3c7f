package workflow

import (
	cryptorand "crypto/rand"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/workflow/internal/engine"
)

// Context is a workflow's function's way to the world. It is not for its steps, nor for other goroutines.
type Context struct{ branch *engine.Branch }

// Error is what a step, a sleep, an await or a child fails with. A replay has only the history, so it does not wrap the
// step's own error. But errors.Is matches any error with the text of one that the step's wrapped, so sentinels work.
type Error = engine.Error

// The kinds of [Error]. A step whose tries are used up is none of them.
var (
	// ErrCancelled comes from all that waits, once the run or the branch is cancelled. Return it.
	ErrCancelled = engine.ErrCancelled
	// ErrTimeout is from Await.
	ErrTimeout = engine.ErrTimeout
	// ErrRefused is from a step that was refused, and from a child that was compensated.
	ErrRefused = engine.ErrRefused
)

// Name is what the run was started under.
func (w *Context) Name() string { return w.branch.Info().GetName() }

// Due is the time for which a schedule has started the run or its parent, or else when it was started. It is in UTC.
func (w *Context) Due() time.Time {
	if due, err := time.Parse(time.RFC3339, w.branch.Info().GetLabels()[api.DueLabel]); err == nil {
		return due.UTC()
	}
	return time.UnixMilli(w.branch.Info().GetStartedMs()).UTC()
}

// Logger is the worker's, with the run's name. It is silent in a replay.
func (w *Context) Logger() *slog.Logger { return w.branch.Logger() }

// Sleep waits for a time, across any restart.
func (w *Context) Sleep(name string, d time.Duration) error { return w.branch.Sleep(name, d) }

// SleepUntil is Sleep until a moment.
func (w *Context) SleepUntil(name string, moment time.Time) error {
	return w.branch.Sleep(name, moment.Sub(w.branch.Clock()))
}

// Await returns the value of the oldest signal of a name that no Await has had, and waits for one if need be.
// With a time-out of 0 it waits for ever. A value that does not fit the type is used up, and is an error.
func Await[T any](w *Context, signal string, timeout time.Duration) (T, error) {
	text, err := w.branch.Await(signal, timeout)
	if err != nil {
		return *new(T), err
	}
	return engine.Decode[T](fmt.Sprintf("signal %q", signal), text)
}

// Record calls fn the first time that the run comes here, and returns that value in every replay. It is
// for what is quick and changes nothing, such as reading a setting.
func Record[T any](w *Context, name string, fn func() T) T {
	what := fmt.Sprintf("value %q", name)
	return fitting[T](w.branch, what, w.branch.Record(name, func() string { return encode(what, fn(), api.MaxWorkflowValueBytes) }))
}

// Now is the cluster's time, in UTC. Each call is recorded, as are those of NewID and Rand.
func (w *Context) Now() time.Time {
	return Record(w, "now", func() time.Time { return w.branch.Clock().UTC() })
}

// NewID returns a random UUID.
func (w *Context) NewID() string { return Record(w, "id", api.NewEventID) }

// Rand returns a new source of random numbers. Its seed is in the history, so it is not for secrets.
func (w *Context) Rand() *rand.Rand {
	var seed [32]byte
	copy(seed[:], Record(w, "seed", cryptorand.Text))
	return rand.New(rand.NewChaCha8(seed))
}

// Version lets code change under running runs. It returns newest to a run that first comes here now, oldest to one that came
// here before this call was written, and to any other what it returned then. Begin with w.Version("a name", 0, 1).
func (w *Context) Version(change string, oldest, newest int) int {
	return w.branch.Version(change, oldest, newest)
}

// SetStatus publishes a value of up to 4 KiB, which shows with the run.
func (w *Context) SetStatus(status any) {
	w.branch.Publish(encode("status", status, api.MaxWorkflowStatusBytes))
}

// NoReturn is the point from which the run only goes forward: a cancel is refused, and an error
// parks the run for an operator instead of undoing it. It fails if the run is cancelled already.
func (w *Context) NoReturn() error { return w.branch.NoReturn() }

// Continue returns an error for the workflow's function to return. The run then begins afresh with this input and an
// empty history. It keeps its name, its status and the signals that it has not awaited. Its steps so far are never undone.
func Continue(input any) error {
	return engine.Continue(encode("input", input, api.MaxWorkflowValueBytes))
}
