// Package workflow runs ordinary functions that outlive their process.
//
// A workflow's function does its work in steps, whose results the cluster logs. After a crash or a long wait, some worker
// runs the function again, and logged steps return their results without running. So the function itself must do the same each
// time: no clock, random number, I/O, goroutine or order of a map, except through its [Context] or in a step. The command
// workflowcheck finds most mistakes of that kind, and package workflowtest runs a workflow in a unit test.
//
//   - [Step] runs at least once. [Atomic] commits exactly once, on any mix of SQL databases and the shards.
//   - [Await] waits for a signal, and [Context.Sleep] for a time. Neither holds memory for long.
//   - [Go], [All], [First] and [Child] do several things at once.
//
// If the function returns an error or the run is cancelled, each [Undo] runs, the latest first. Values are JSON.
package workflow

import (
	"context"
	"fmt"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
)

// Workflow is a type of workflow, with its function.
type Workflow[In, Out any] struct{ definition engine.Definition }

// Definition is any [Workflow].
type Definition interface {
	// Type is what Define was given.
	Type() string
	// Engine is for this package and for workflowtest.
	Engine() engine.Definition
}

// Define names a function. A process that only starts runs may give nil for that.
func Define[In, Out any](workflowType string, fn func(w *Context, input In) (Out, error)) *Workflow[In, Out] {
	d := &Workflow[In, Out]{engine.Definition{Type: workflowType}}
	if fn == nil {
		return d
	}
	d.definition.Body = func(root *engine.Branch, text string) (string, error) {
		output, err := fn(&Context{root}, fitting[In](root, "input", text))
		if err != nil {
			return "", err
		}
		return encode("result", output, api.MaxWorkflowValueBytes), nil
	}
	return d
}

// Limit returns the workflow with a limit on how many of its runs are under way at a time, on all workers together.
// A run counts from its first step to its end, also while it waits. Serve what it returns.
func (d *Workflow[In, Out]) Limit(runs uint32) *Workflow[In, Out] {
	limited := *d
	limited.definition.Limit = runs
	return &limited
}

// Type implements Definition.
func (d *Workflow[In, Out]) Type() string { return d.definition.Type }

// Engine implements Definition.
func (d *Workflow[In, Out]) Engine() engine.Definition { return d.definition }

// encode parks the run if a value cannot be logged.
func encode(what string, value any, limit int) string {
	text, err := engine.Encode(what, value, limit)
	if err != nil {
		engine.Fail(err)
	}
	return text
}

// fitting leaves the run to other code if a logged value does not fit this.
func fitting[T any](b *engine.Branch, what, text string) T {
	value, err := engine.Decode[T](what, text)
	if err != nil {
		b.Diverge(err.Error())
	}
	return value
}

func invalid(err error) error { return fmt.Errorf("%w: %w", client.ErrInvalid, err) }

// Find returns the run with a name. It does not ask whether there is one.
func (d *Workflow[In, Out]) Find(c *client.Client, name string) *Run[Out] {
	return &Run[Out]{c, d.Type(), name}
}

// Run is a run, as those outside of it see it.
type Run[Out any] struct {
	client *client.Client
	kind   string
	// Name is what it was started under.
	Name string
}

// Result waits for the run's end, for as long as the context lasts. The error is client.ErrAborted if it
// was compensated, and client.ErrUnknown if the context ends first; the run then goes on.
func (r *Run[Out]) Result(ctx context.Context) (Out, error) {
	run, err := r.client.WaitWorkflow(ctx, r.Name)
	if run != nil && run.GetType() != r.kind {
		err = fmt.Errorf("%w: the run %q is of the type %q, not %q", client.ErrNameReused, r.Name, run.GetType(), r.kind)
	}
	return resultOf[Out](run, err)
}

func resultOf[Out any](run *api.Workflow, err error) (Out, error) {
	if err != nil {
		return *new(Out), err
	}
	return engine.Decode[Out]("result", run.GetResult())
}

// Show tells how the run stands. Its status is JSON text.
func (r *Run[Out]) Show(ctx context.Context) (*api.Workflow, error) {
	return r.client.GetWorkflow(ctx, r.Name)
}

// Signal sends a value, which is kept until the run awaits it. To send it once across your own
// retries, or with your own writes, use [client.SignalWorkflow] in a named request.
func (r *Run[Out]) Signal(ctx context.Context, signal string, value any) error {
	text, err := engine.Encode("signal's value", value, api.MaxWorkflowValueBytes)
	if err != nil {
		return invalid(err)
	}
	_, err = r.client.SteerWorkflow(ctx, &api.SteerWorkflowRequest{Name: r.Name, Action: api.SteerWorkflowRequest_signal, SignalName: signal, Value: text})
	return err
}

// Cancel has the run compensate. After a nil error it cannot complete. The error is
// client.ErrWrongState if it has completed, or has passed its point of no return.
func (r *Run[Out]) Cancel(ctx context.Context, reason string) error {
	_, err := r.client.SteerWorkflow(ctx, &api.SteerWorkflowRequest{Name: r.Name, Action: api.SteerWorkflowRequest_cancel, Reason: reason})
	return err
}
