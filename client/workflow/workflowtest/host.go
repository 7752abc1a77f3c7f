package workflowtest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
	"github.com/decree/decree/fsm/sagas"
	runs "github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

const undoPrefix = "undo "

// host implements engine.Host for one lease.
type host struct {
	env   *Env
	lease *wire.RunLease
}

func (e *Env) commit(ops []*wire.RunOp) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	draft := e.state.Draft(sagas.Env{})
	for _, op := range ops {
		if err := op.GetOperation().Validate(); err != nil && op.GetSteer() == nil {
			return fmt.Errorf("%w: %w", client.ErrInvalid, err)
		}
		if op.AtMs = e.now.UnixMilli(); op.GetOperation().GetStart() != nil {
			e.started++
			op.Id, op.Digest = fmt.Sprint(e.started), []byte(op.GetOperation().GetStart().GetType()+op.GetOperation().GetStart().GetInput())
		}
		if refusal := draft.Run(op); refusal != nil {
			return &client.OutcomeError{Result: client.Result{Outcome: api.Outcome_aborted, Cause: refusal.GetCause(), Reason: refusal.GetReason()}}
		}
	}
	for _, change := range draft.Changes {
		e.state.Commit(change, "", 0)
	}
	return nil
}

func (h host) Commit(_ context.Context, operations []*api.WorkflowOperation) error {
	ops := make([]*wire.RunOp, len(operations))
	for i, operation := range operations {
		ops[i] = &wire.RunOp{Operation: operation}
	}
	return h.env.commit(ops)
}

func (h host) Try(ctx context.Context, try *engine.Try) (outcome engine.Outcome) {
	e, call := h.env, try.Name
	if try.Undoes != "" {
		call = undoPrefix + call
	}
	if try.Transact != nil {
		e.atomic.Lock()
		defer e.atomic.Unlock()
	}
	e.mu.Lock()
	work, replaced := e.replacements[call]
	crashed := e.state.Task(h.lease, new(0)) == nil
	e.mu.Unlock()
	switch {
	case crashed:
		return engine.Outcome{Err: engine.ErrHang}
	case !replaced && try.Transact != nil:
		return engine.Outcome{Err: &engine.Parking{Err: e.fail(fmt.Errorf("%q is atomic, and a test has no database; use Replace or ReplaceUndo", call))}}
	case !replaced:
		work = try.Work
	}
	if outcome.Value, outcome.Err = work.Do(ctx); errors.Is(outcome.Err, engine.ErrHang) {
		return outcome
	}
	if outcome.Err == nil && replaced && try.Fits != nil && try.Fits(outcome.Value) != nil {
		outcome.Err = &engine.Parking{Err: e.fail(fmt.Errorf("the replacement of %q: %w", call, try.Fits(outcome.Value)))}
	}
	if outcome.Err == nil && try.Transact != nil {
		var record *api.WorkflowOperation
		if record, outcome.Err = try.Record(outcome.Value); outcome.Err == nil {
			outcome.Err = h.Commit(ctx, []*api.WorkflowOperation{record})
		}
	}
	if outcome.Err != nil && try.Number == maxTries {
		outcome.Err = &engine.Parking{Err: e.fail(fmt.Errorf("%q has failed %d times, and would be tried for ever: %w", call, maxTries, outcome.Err))}
	}
	if try.Transact == nil {
		e.atomic.Lock()
		defer e.atomic.Unlock()
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.calls = append(e.calls, call); len(e.calls) == e.crashAfter {
		e.state.Tick(&wire.RunTick{Lapsed: []*wire.RunLease{h.lease}}, sagas.Env{})
	}
	return outcome
}

func (h host) History(_ context.Context, request *api.GetWorkflowHistoryRequest) (*api.WorkflowHistory, error) {
	h.env.mu.Lock()
	defer h.env.mu.Unlock()
	return h.env.state.History(request), nil
}

// News waits for nothing: while the worker holds a run, the test sends it none.
func (h host) News(ctx context.Context, lease *api.RenewWorkflowsRequest_Lease, _ time.Duration) (*api.WorkflowNews, error) {
	h.env.mu.Lock()
	news := h.env.state.News(lease, new(runs.PageBytes))
	h.env.mu.Unlock()
	if news == nil {
		<-ctx.Done()
	}
	return news, nil
}

func (host) Finish(context.Context, string) error { return nil }
