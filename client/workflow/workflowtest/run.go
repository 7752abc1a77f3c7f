package workflowtest

import (
	"fmt"
	"math"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow"
	"github.com/decree/decree/client/workflow/internal/engine"
	"github.com/decree/decree/internal/wire"
)

// Run is a run in an Env.
type Run[Out any] struct {
	env  *Env
	name string
}

// Start starts a run, and returns once that waits. No time passes.
func Start[In, Out any](e *Env, w *workflow.Workflow[In, Out], name string, input In) *Run[Out] {
	e.t.Helper()
	if e.definitions[w.Type()].Body == nil {
		e.t.Fatalf("the Env was not given the workflow %q, or that has no function", w.Type())
	}
	start := &api.WorkflowOperation_Start{Type: w.Type(), Input: e.encode("input", input)}
	e.must(e.change(&wire.RunOp{Operation: &api.WorkflowOperation{Name: name, Kind: &api.WorkflowOperation_Start_{Start: start}}}))
	return &Run[Out]{e, name}
}

func (e *Env) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

func (e *Env) encode(what string, value any) string {
	e.t.Helper()
	text, err := engine.Encode(what, value, api.MaxWorkflowValueBytes)
	e.must(err)
	return text
}

func (e *Env) change(ops ...*wire.RunOp) error {
	e.t.Helper()
	err := e.commit(ops)
	e.work()
	return err
}

// Signal sends a value. It fails the test if the run has ended.
func (r *Run[Out]) Signal(signal string, value any) {
	r.env.t.Helper()
	r.env.must(r.env.change(&wire.RunOp{Operation: &api.WorkflowOperation{Name: r.name,
		Kind: &api.WorkflowOperation_Signal_{Signal: &api.WorkflowOperation_Signal{Name: signal, Value: r.env.encode("signal's value", value)}}}}))
}

// Cancel returns an error if the run has completed, or has passed its point of no return.
func (r *Run[Out]) Cancel(reason string) error {
	r.env.t.Helper()
	return r.env.change(&wire.RunOp{Operation: &api.WorkflowOperation{Name: r.name,
		Kind: &api.WorkflowOperation_Cancel_{Cancel: &api.WorkflowOperation_Cancel{Reason: reason}}}})
}

// Retry is "decree workflow retry".
func (r *Run[Out]) Retry() {
	r.env.t.Helper()
	r.steer(&api.SteerWorkflowRequest{Action: api.SteerWorkflowRequest_retry})
}

// Resolve is "decree workflow resolve", for the step or undo at which the run is stuck.
func (r *Run[Out]) Resolve(result any) {
	r.env.t.Helper()
	r.steer(&api.SteerWorkflowRequest{Action: api.SteerWorkflowRequest_resolve, Value: r.env.encode("step's result", result)})
}

func (r *Run[Out]) steer(request *api.SteerWorkflowRequest) {
	r.env.t.Helper()
	r.env.must(r.env.change(&wire.RunOp{Operation: &api.WorkflowOperation{Name: r.name}, Steer: request}))
}

// Show tells how the run stands. No time passes.
func (r *Run[Out]) Show() *api.Workflow {
	r.env.mu.Lock()
	defer r.env.mu.Unlock()
	run, _ := r.env.state.Get(r.name)
	return run
}

// History returns the run's events.
func (r *Run[Out]) History() *api.WorkflowHistory {
	r.env.mu.Lock()
	defer r.env.mu.Unlock()
	all := r.env.state.History(&api.GetWorkflowHistoryRequest{Name: r.name})
	for all.GetNextPage() != 0 {
		page := r.env.state.History(&api.GetWorkflowHistoryRequest{Name: r.name, Page: all.GetNextPage()})
		all.Events, all.NextPage = append(all.Events, page.GetEvents()...), page.GetNextPage()
	}
	return all
}

// Settle skips time until the run has ended, or no timer is left. It tells how the run then stands.
func (r *Run[Out]) Settle() *api.Workflow {
	r.env.t.Helper()
	for !r.Show().Ended() && r.env.skip(math.MaxInt64) {
		r.env.work()
	}
	return r.Show()
}

// Result skips time until the run has ended. The error is client.ErrAborted if it was compensated.
// It fails the test if the run is stuck, has diverged, or would wait for ever.
func (r *Run[Out]) Result() (Out, error) {
	r.env.t.Helper()
	run := r.Settle()
	if !run.Ended() {
		r.env.t.Fatalf("the run does not end: %s", r.env.explain(run))
	}
	if run.GetState() == api.SagaCompensated {
		return *new(Out), &client.OutcomeError{Result: client.Result{Outcome: api.Outcome_aborted, Name: r.name,
			Cause: api.Cause_refused, Reason: "the run was compensated: " + run.GetReason()}}
	}
	return engine.Decode[Out]("result", run.GetResult())
}

// explain looks at the children too, since the cause may lie with one.
func (e *Env) explain(run *api.Workflow) string {
	text := fmt.Sprintf("%q is %s at %q", run.GetName(), run.GetState(), run.GetStep())
	switch {
	case run.GetError() != "":
		return text + ": " + run.GetError()
	case run.GetQueued():
		return fmt.Sprintf("the Env was not given the workflow %q", run.GetType())
	case run.GetAwaitedSignal() != "":
		return fmt.Sprintf("%s, and waits for the signal %q", text, run.GetAwaitedSignal())
	}
	for _, other := range e.state.List(nil).GetWorkflows() {
		if other.GetParent().GetName() == run.GetName() && !other.Ended() {
			return text + "; " + e.explain(other)
		}
	}
	return text
}
