package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// These methods take and give a workflow's values as JSON text. Package workflow has them with their types.

// workflowWait is one call of a wait, which may last for days.
const workflowWait = 20 * time.Second

// OnWorkflow starts, signals or cancels a run if the request commits. See [SignalWorkflow], and package workflow for a start.
func OnWorkflow(operation *api.WorkflowOperation) Op {
	return Op{&api.Operation{Kind: &api.Operation_Workflow{Workflow: operation}}}
}

// SignalWorkflow sends a run a signal if the request commits. The value is JSON, or empty.
func SignalWorkflow(name, signal, value string) Op {
	return OnWorkflow(&api.WorkflowOperation{Name: name, Kind: &api.WorkflowOperation_Signal_{Signal: &api.WorkflowOperation_Signal{Name: signal, Value: value}}})
}

// StartWorkflow starts a run. If the name was started before, nothing new runs and the run is marked as replayed;
// with another type, input or key that is ErrNameReused. After ErrUnknown, start it again. If the request says to wait,
// it goes on as [Client.WaitWorkflow].
func (c *Client) StartWorkflow(ctx context.Context, request *api.StartWorkflowRequest) (*api.Workflow, error) {
	request = proto.CloneOf(request)
	if _, err := request.Operation(); err != nil {
		return nil, invalid(err)
	}
	starting, cancel := context.WithTimeout(ctx, min(c.timeout, api.MaxTimeout))
	defer cancel()
	clock, err := c.now(starting)
	if err != nil {
		return nil, err
	}
	id := newRequestID(starting, clock.now)
	request.ExpiresNs, request.Nonce = id.GetExpiresNs(), id.GetNonce()
	run, err := send(starting, c, true, api.DecreeClient.StartWorkflow, request, &request.TimeoutMs)
	if err != nil || !request.GetWait() {
		return run, orUnknown(err)
	}
	return c.awaitWorkflow(ctx, run)
}

// GetWorkflow tells how a run stands.
func (c *Client) GetWorkflow(ctx context.Context, name string) (*api.Workflow, error) {
	if err := api.ValidateWorkflowText("run's name", name); err != nil {
		return nil, invalid(err)
	}
	return ask(ctx, c, api.DecreeClient.GetWorkflow, &api.GetWorkflowRequest{Name: name})
}

// WaitWorkflow waits for a run to end, for as long as the context lasts. The error is nil if it completed, ErrAborted if it was
// compensated, and ErrUnknown if the context ends first; the run then goes on. With each of these, it comes back as it was last seen.
func (c *Client) WaitWorkflow(ctx context.Context, name string) (*api.Workflow, error) {
	run, err := c.GetWorkflow(ctx, name)
	if err != nil {
		return nil, err
	}
	return c.awaitWorkflow(ctx, run)
}

func (c *Client) awaitWorkflow(ctx context.Context, run *api.Workflow) (*api.Workflow, error) {
	for !run.Ended() && ctx.Err() == nil {
		waiting, cancel := context.WithTimeout(ctx, workflowWait)
		request := &api.GetWorkflowRequest{Name: run.GetName(), Wait: true}
		later, err := send(waiting, c, false, api.DecreeClient.GetWorkflow, request, &request.TimeoutMs)
		switch cancel(); {
		case errors.Is(err, ErrUnavailable):
		case err != nil:
			return run, &OutcomeError{Result: Result{Name: run.GetName(), Reason: "the run was started, but " + err.Error()}, Err: err}
		case later.GetId() != run.GetId():
			return run, &OutcomeError{Result: Result{Name: run.GetName(), Reason: "the run is past its retention, and its name is another's"}}
		default:
			later.Replayed, run = run.GetReplayed(), later
		}
		if !run.Ended() {
			pace.Pause(ctx, roundPause)
		}
	}
	return run, workflowError(run)
}

func workflowError(run *api.Workflow) error {
	result := Result{Name: run.GetName(), Replayed: run.GetReplayed(), Reason: "the run is " + run.GetState()}
	switch run.GetState() {
	case api.SagaCompleted:
		return nil
	case api.SagaCompensated:
		result.Outcome, result.Cause, result.Reason = api.Outcome_aborted, api.Cause_refused, "the run was compensated: "+run.GetReason()
	}
	return &OutcomeError{Result: result}
}

// SteerWorkflow signals, cancels, retries or resolves a run. A client's own resends take effect once.
func (c *Client) SteerWorkflow(ctx context.Context, request *api.SteerWorkflowRequest) (*api.Workflow, error) {
	if err := request.Validate(); err != nil {
		return nil, invalid(err)
	}
	request = proto.CloneOf(request)
	return changeOnce(ctx, c, api.DecreeClient.SteerWorkflow, request, &request.ExpiresNs, &request.Nonce)
}

// changeOnce gives a request its id.
func changeOnce[Request, Response any](ctx context.Context, c *Client, call method[Request, Response], request Request, expires *int64, nonce *[]byte) (Response, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	clock, err := c.now(ctx)
	if err != nil {
		return *new(Response), err
	}
	id := newRequestID(ctx, clock.now)
	*expires, *nonce = id.GetExpiresNs(), id.GetNonce()
	return change(ctx, c, call, request)
}

// SummarizeWorkflows counts the runs by type, and lists the live workers.
func (c *Client) SummarizeWorkflows(ctx context.Context) (*api.WorkflowSummary, error) {
	return ask(ctx, c, api.DecreeClient.SummarizeWorkflows, &api.SummarizeWorkflowsRequest{})
}

// WorkflowHistory returns a run with all its events.
func (c *Client) WorkflowHistory(ctx context.Context, name string) (*api.WorkflowHistory, error) {
	if err := api.ValidateWorkflowText("run's name", name); err != nil {
		return nil, invalid(err)
	}
	for all := (&api.WorkflowHistory{}); ; {
		page, err := c.WorkflowHistoryPage(ctx, &api.GetWorkflowHistoryRequest{Name: name, Page: all.GetNextPage()})
		if err != nil {
			return nil, err
		}
		if was, is := all.GetWorkflow(), page.GetWorkflow(); was != nil && (was.GetId() != is.GetId() || was.GetGeneration() != is.GetGeneration()) {
			all = &api.WorkflowHistory{} // it has begun afresh meanwhile
			continue
		}
		all.Events = append(all.Events, page.GetEvents()...)
		if all.Workflow, all.NextPage = page.GetWorkflow(), page.GetNextPage(); all.GetNextPage() == 0 {
			return all, nil
		}
	}
}

// WorkflowHistoryPage is one call of WorkflowHistory.
func (c *Client) WorkflowHistoryPage(ctx context.Context, request *api.GetWorkflowHistoryRequest) (*api.WorkflowHistory, error) {
	return ask(ctx, c, api.DecreeClient.GetWorkflowHistory, request)
}

// Workflows yields the runs that a request asks for, oldest first. Its limit is that of a page.
func (c *Client) Workflows(ctx context.Context, request *api.ListWorkflowsRequest) iter.Seq2[*api.Workflow, error] {
	return func(yield func(*api.Workflow, error) bool) {
		if err := request.Validate(); err != nil {
			yield(nil, invalid(err))
			return
		}
		next := &api.ListWorkflowsRequest{}
		for proto.Merge(next, request); ; {
			page, err := ask(ctx, c, api.DecreeClient.ListWorkflows, next)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, run := range page.GetWorkflows() {
				if !yield(run, nil) {
					return
				}
			}
			if next.After = page.GetNext(); next.GetAfter() == "" {
				return
			}
		}
	}
}

// PollWorkflows is for a worker. Package workflow has one.
func (c *Client) PollWorkflows(ctx context.Context, request *api.PollWorkflowsRequest) (*api.PollWorkflowsResponse, error) {
	if _, err := c.now(ctx); err != nil { // its records must go to the same cluster
		return nil, err
	}
	return ask(ctx, c, api.DecreeClient.PollWorkflows, request)
}

// RenewWorkflows is for a worker too.
func (c *Client) RenewWorkflows(ctx context.Context, request *api.RenewWorkflowsRequest) (*api.RenewWorkflowsResponse, error) {
	return ask(ctx, c, api.DecreeClient.RenewWorkflows, request)
}

// RecordWorkflows is for a worker too. After [ErrUnknown], send it again.
func (c *Client) RecordWorkflows(ctx context.Context, request *api.RecordWorkflowsRequest) (*api.RecordWorkflowsResponse, error) {
	return change(ctx, c, api.DecreeClient.RecordWorkflows, request)
}

// FinishTransaction returns once the SQL databases of a committed transaction show it. See [Result.Unfinished].
func (c *Client) FinishTransaction(ctx context.Context, transaction string) error {
	_, err := ask(ctx, c, api.DecreeClient.FinishTransaction, &api.FinishTransactionRequest{Transaction: transaction})
	return err
}

// transactionOf is the id of a request's one attempt.
func transactionOf(id *api.RequestId) string {
	return fmt.Sprintf("0-%x-%x", id.GetExpiresNs(), id.GetNonce())
}
