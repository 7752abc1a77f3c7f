package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/kv"
	"google.golang.org/protobuf/proto"
)

// maxWaiting is how many calls wait for runs on a node, and likewise polls, renewals, records, and those that wait for news. Each kind has room
// of its own, or it would keep out the calls that it waits for.
const maxWaiting = 2048

// workflows is the part that starts, shows and steers workflows' runs, and serves their workers.
type workflows struct {
	*base
	commits                                         *transactions
	waiting, polling, renewing, watching, recording *semaphore.Weighted
}

func newWorkflows(b *base, commits *transactions) workflows {
	room := func() *semaphore.Weighted { return semaphore.NewWeighted(maxWaiting) }
	return workflows{b, commits, room(), room(), room(), room(), room()}
}

// needLevel2 refuses workflows while a member could not apply them.
func (s *base) needLevel2(ctx context.Context) error {
	if s.router.Level() >= fsm.Level2 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	return s.tooEarly(ctx, "a workflow")
}

// admitRunOperations checks the level if any is a workflow's, and gives each start the call's trace.
func (s *base) admitRunOperations(ctx context.Context, operations []*api.Operation) error {
	if !slices.ContainsFunc(operations, func(o *api.Operation) bool { return o.GetWorkflow() != nil }) {
		return nil
	}
	for _, operation := range operations {
		if start := operation.GetWorkflow().GetStart(); start != nil {
			start.Trace = tracing.Parent(ctx)
		}
	}
	return s.needLevel2(ctx)
}

// check takes what is wrong with a request, or nil.
func (s *workflows) check(ctx context.Context, fault error) error {
	if fault != nil {
		return invalid(fault)
	}
	return s.needLevel2(ctx)
}

// ask makes a call about one run or schedule.
func (s *workflows) ask(ctx context.Context, name string, call *wire.RunCall) (*wire.RunAnswer, error) {
	start := time.Now()
	result, err := s.commits.store.AskAbout(ctx, name, func() *wire.Call {
		call := proto.CloneOf(call)
		if get := call.GetGet(); get != nil {
			get.Wait = max(0, get.GetWait()-int64(time.Since(start)))
		}
		return &wire.Call{Kind: &wire.Call_Run{Run: call}}
	})
	if err != nil {
		return nil, unavailable(err)
	}
	return result.GetRun(), nil
}

// checkShownName allows a saga's name its full length.
func checkShownName(name string) error {
	return api.ValidateWorkflowText("run's name", strings.TrimPrefix(name, api.SagaPrefix))
}

func noSuchRun(name string) error {
	return status.Errorf(codes.NotFound, "there is no run %q; it may be past its retention", name)
}

func (s *workflows) get(ctx context.Context, get *wire.RunCall_Get) (*api.Workflow, error) {
	switch answer, err := s.ask(ctx, get.GetName(), &wire.RunCall{Kind: &wire.RunCall_Get_{Get: get}}); {
	case err != nil || answer.GetWorkflow() != nil:
		return answer.GetWorkflow(), err
	case answer.GetLocked():
		return nil, unavailable(fmt.Errorf("a transaction that may start the run %q has not ended", get.GetName()))
	default:
		return nil, noSuchRun(get.GetName())
	}
}

// await is get for a call that is admitted until done. If it is to wait and there is room for that, it gives its admission up.
func (s *workflows) await(caller, ctx context.Context, done func(), get *wire.RunCall_Get, wait bool) (*api.Workflow, error) {
	if !wait || !s.waiting.TryAcquire(1) {
		defer done()
		return s.get(ctx, get)
	}
	defer s.waiting.Release(1)
	deadline, _ := ctx.Deadline()
	done()
	ctx, cancel := context.WithDeadline(caller, deadline)
	defer cancel()
	get.Wait = int64(time.Until(rm.TryUntil(deadline)))
	return s.get(ctx, get)
}

var runRefusals = map[api.Cause]codes.Code{api.Cause_no_run: codes.NotFound, api.Cause_check_failed: codes.FailedPrecondition,
	api.Cause_too_large: codes.ResourceExhausted, api.Cause_quota: codes.ResourceExhausted}

// commit gives its errors as an operator's change does.
func (s *workflows) commit(ctx context.Context, id fsm.ID, ops ...*wire.RunOp) error {
	switch result := s.commits.commitUnnamed(ctx, &job{Plan: s.commits.store.PlanRuns(ops...)}, id, s.age(0)); result.Outcome {
	case api.Outcome_committed:
		return nil
	case api.Outcome_aborted:
		return status.Error(cmp.Or(runRefusals[result.Refusal.GetCause()], codes.Aborted), result.Refusal.GetReason())
	default:
		return unsettled(errors.New(result.Refusal.GetReason()))
	}
}

func (s *workflows) idOf(ctx context.Context, expires int64, nonce []byte) (fsm.ID, error) {
	if expires == 0 && len(nonce) == 0 {
		return s.requestID(ctx, nil)
	}
	return s.requestID(ctx, &api.RequestId{ExpiresNs: expires, Nonce: nonce})
}

// unshown is for a change that has been made. A caller that sends it again hears the same, and gets what has changed.
func unshown(err error) error {
	if err == nil {
		return nil
	}
	return status.Errorf(codes.DeadlineExceeded, "the change is made, but cannot be shown: %s", status.Convert(err).Message())
}

// StartWorkflow implements api.DecreeServer.
func (s *workflows) StartWorkflow(caller context.Context, request *api.StartWorkflowRequest) (_ *api.Workflow, err error) {
	caller, o := observe(caller, metrics.CallStartWorkflow, spanPrefix+"StartWorkflow")
	defer func() { o.end(nil, err, false) }()
	start, err := request.Operation()
	if err := s.check(caller, err); err != nil {
		return nil, err
	}
	o.Set("decree.workflow", request.GetType())
	o.Set("decree.run", request.GetName())
	start.GetStart().Trace = tracing.Parent(caller)
	ctx, done, err := s.admit(caller, request.GetTimeoutMs(), len(request.GetInput()))
	if err != nil {
		return nil, err
	}
	op := kv.CompileRun(start)
	id, err := s.idOf(ctx, request.GetExpiresNs(), request.GetNonce())
	if op.Id = fmt.Sprintf("%016x%08x", id.High, id.Low); err == nil { // so that every send knows its own run
		err = s.commit(ctx, id, op)
	}
	if err != nil {
		if done(); status.Code(err) == codes.FailedPrecondition {
			err = status.Error(codes.AlreadyExists, status.Convert(err).Message())
		}
		return nil, err
	}
	run, err := s.await(caller, ctx, done, &wire.RunCall_Get{Name: request.GetName(), Started: op.GetId()}, request.GetWait())
	if err == nil {
		run.Replayed = run.GetId() != op.GetId()
	}
	return run, unshown(err)
}

// GetWorkflow implements api.DecreeServer.
func (s *workflows) GetWorkflow(caller context.Context, request *api.GetWorkflowRequest) (*api.Workflow, error) {
	if err := s.check(caller, checkShownName(request.GetName())); err != nil {
		return nil, err
	}
	ctx, done, err := s.admit(caller, request.GetTimeoutMs(), 0)
	if err != nil {
		return nil, err
	}
	return s.await(caller, ctx, done, &wire.RunCall_Get{Name: request.GetName()}, request.GetWait())
}

// SteerWorkflow implements api.DecreeServer.
func (s *workflows) SteerWorkflow(ctx context.Context, request *api.SteerWorkflowRequest) (*api.Workflow, error) {
	if err := s.check(ctx, request.Validate()); err != nil {
		return nil, err
	}
	ctx, done, err := s.admit(ctx, 0, len(request.GetValue()))
	if err != nil {
		return nil, err
	}
	defer done()
	id, err := s.idOf(ctx, request.GetExpiresNs(), request.GetNonce())
	if err != nil {
		return nil, err
	}
	ops, err := s.steering(ctx, request)
	if err == nil {
		err = s.commit(ctx, id, ops...)
	}
	if err != nil {
		return nil, err
	}
	run, err := s.get(ctx, &wire.RunCall_Get{Name: request.GetName()})
	return run, unshown(err)
}

func (s *workflows) steering(ctx context.Context, request *api.SteerWorkflowRequest) ([]*wire.RunOp, error) {
	op := kv.CompileRun(&api.WorkflowOperation{Name: request.GetName()})
	switch request.GetAction() {
	case api.SteerWorkflowRequest_signal:
		op.Operation.Kind = &api.WorkflowOperation_Signal_{Signal: &api.WorkflowOperation_Signal{Name: request.GetSignalName(), Value: request.GetValue()}}
	case api.SteerWorkflowRequest_cancel:
		op.Operation.Kind = &api.WorkflowOperation_Cancel_{Cancel: &api.WorkflowOperation_Cancel{Reason: request.GetReason()}}
	case api.SteerWorkflowRequest_end_completed, api.SteerWorkflowRequest_end_compensated:
		run, err := s.get(ctx, &wire.RunCall_Get{Name: request.GetName()})
		if err != nil {
			return nil, err
		}
		op.Steer, op.Id = request, run.GetId()
		if report := run.ReportEnd(workflow.EndByHand(request)); report != nil {
			return []*wire.RunOp{op, kv.CompileRun(report)}, nil
		}
	default:
		op.Steer = request
	}
	return []*wire.RunOp{op}, nil
}

// GetWorkflowHistory implements api.DecreeServer.
func (s *workflows) GetWorkflowHistory(ctx context.Context, request *api.GetWorkflowHistoryRequest) (*api.WorkflowHistory, error) {
	if err := s.check(ctx, checkShownName(request.GetName())); err != nil {
		return nil, err
	}
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	page := &api.GetWorkflowHistoryRequest{Name: request.GetName(), Page: request.GetPage()} // a peer would refuse a field that it does not know
	answer, err := s.ask(ctx, request.GetName(), &wire.RunCall{Kind: &wire.RunCall_History{History: page}})
	if err == nil && answer.GetHistory() == nil {
		err = noSuchRun(request.GetName())
	}
	return answer.GetHistory(), err
}

// ListWorkflows implements api.DecreeServer.
func (s *workflows) ListWorkflows(ctx context.Context, request *api.ListWorkflowsRequest) (*api.ListWorkflowsResponse, error) {
	_, err := workflow.ParseCursor(request.GetAfter())
	if err := s.check(ctx, cmp.Or(err, request.Validate())); err != nil {
		return nil, err
	}
	pages, err := askAll(ctx, s, &wire.RunCall{Kind: &wire.RunCall_List{List: request}}, (*wire.RunAnswer).GetList)
	if err != nil {
		return nil, err
	}
	return workflow.MergeLists(request, pages), nil
}

// SummarizeWorkflows implements api.DecreeServer.
func (s *workflows) SummarizeWorkflows(ctx context.Context, _ *api.SummarizeWorkflowsRequest) (*api.WorkflowSummary, error) {
	if s.router.Level() < fsm.Level2 { // there are none yet
		return &api.WorkflowSummary{}, nil
	}
	parts, err := askAll(ctx, s, &wire.RunCall{Kind: &wire.RunCall_Summary{Summary: &api.SummarizeWorkflowsRequest{}}}, (*wire.RunAnswer).GetSummary)
	if err != nil {
		return nil, err
	}
	return workflow.MergeSummaries(parts), nil
}

// askAll admits a call, and returns a part of each shard's answer.
func askAll[Part any](ctx context.Context, s *workflows, call *wire.RunCall, part func(*wire.RunAnswer) Part) ([]Part, error) {
	ctx, done, err := s.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	results, err := s.commits.store.AskAll(ctx, func() *wire.Call { return &wire.Call{Kind: &wire.Call_Run{Run: call}} })
	if err != nil {
		return nil, unavailable(err)
	}
	parts := make([]Part, len(results))
	for i, result := range results {
		parts[i] = part(result.GetRun())
	}
	return parts, nil
}
