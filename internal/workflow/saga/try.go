package saga

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/input/document"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/definition"
	"github.com/decree/decree/internal/workflow/dispatch"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/kv"
	"github.com/decree/decree/txnmgr"
)

// taskOf returns what a saga's due try is to do.
func taskOf(saga *wire.Saga) (*wire.SagaPlan_Task, api.CallOp) {
	plan, p := saga.GetStart().GetPlan(), saga.GetProgress()
	step, back := plan.GetSteps()[p.GetStep()], p.GetPhase() == wire.SagaProgress_BACKWARD
	switch {
	case sagas.Ended(p):
		return &wire.SagaPlan_Task{Url: plan.GetCallback()}, api.OpCallback
	case back:
		return step.GetCompensation(), api.OpCompensate
	default:
		return step.GetAction(), api.OpAction
	}
}

// try returns nil if there is nothing to report: its result has committed, or its turn is over.
func (t *term) try(ctx context.Context, saga *wire.Saga) *wire.SagaReport {
	start, p := saga.GetStart(), saga.GetProgress()
	now := max(t.runs.Now(), replica.Local(t.runs.State, (*shard.State).Now))
	ctx, cancel := context.WithTimeout(ctx, patience(saga, now))
	defer cancel()
	task, op := taskOf(saga)
	if op == api.OpCompensate && definition.ResultsOf(saga).NeverCalled() {
		return callout.Success(nil) // the compensation may lack the same reference, and would be stuck
	}
	if task.GetUrl() == "" {
		return t.transact(ctx, saga, task)
	}
	results := definition.ResultsOf(saga)
	request, err := results.Call(task)
	if err != nil {
		report := callout.Failure(wire.SagaReport_REFUSED, err.Error())
		report.Final = results.NeverCalled()
		return report
	}
	request.GID, request.Branch, request.Op = start.GetId(), fmt.Sprintf("%02d", p.GetStep()+1), op
	if mark := p.GetSteps()[p.GetStep()]; op == api.OpCompensate || op == api.OpAction && mark.GetTries() > 1 {
		const slack = 2 * time.Second // for whole seconds, and the steps of cluster time
		request.Age = now - time.Duration(p.GetStarted()) - time.Duration(mark.GetBeganMs())*time.Millisecond + slack
	}
	switch op {
	case api.OpAction:
		step := start.GetPlan().GetSteps()[p.GetStep()]
		request.RefuseOn, request.FinalOn = step.GetRefuseOn(), step.GetFinalOn()
	case api.OpCallback:
		release, err := t.admitCallback(ctx, p)
		if err != nil {
			return callout.Failure(wire.SagaReport_FAILED, "other large callbacks have kept it waiting")
		}
		defer release()
		body, err := sagas.Describe(saga, now).MarshalJSON()
		if err != nil {
			return callout.Failure(wire.SagaReport_FAILED, err.Error())
		}
		request.Branch, request.Body = "00", string(body)
	default:
	}
	report := t.calls.caller.Call(ctx, request)
	if op != api.OpAction {
		report.Result = "" // nothing can refer to it
	}
	return report
}

// callbackBytes bounds the large callbacks under way, each of which is a copy of all of a saga's results.
const callbackBytes = 32 << 20

// admitCallback lets a callback pass at once if it is no larger than any payload.
func (t *term) admitCallback(ctx context.Context, p *wire.SagaProgress) (release func(), _ error) {
	size := int64(proto.Size(p))
	if size <= api.MaxPayloadBytes {
		return func() {}, nil
	}
	return func() { t.calls.callbacks.Release(size) }, t.calls.callbacks.Acquire(ctx, size)
}

// patience ends a call soon after a time-out that makes it pointless, since the compensation waits for it.
func patience(saga *wire.Saga, now time.Duration) time.Duration {
	const slack = 500 * time.Millisecond // for the tick that logs the time-out
	p := saga.GetProgress()
	limit := time.Duration(sagas.RetryOf(saga.GetStart(), p).GetCallTimeout())
	if !sagas.Reversible(saga) {
		return limit
	}
	for _, deadline := range [...]int64{p.GetStepDeadline(), p.GetDeadline()} {
		if deadline != 0 {
			limit = min(limit, max(0, time.Duration(deadline)-now)+slack)
		}
	}
	return limit
}

func (t *term) plan(saga *wire.Saga, task *wire.SagaPlan_Task) (*kv.Plan, error) {
	operations, err := definition.ResultsOf(saga).Operations(task)
	if err != nil {
		return nil, err
	}
	return t.runs.Store.Plan(operations, 0)
}

// transact runs a step on the shards. Its report is a branch of the same transaction, so it applies once.
func (t *term) transact(ctx context.Context, saga *wire.Saga, task *wire.SagaPlan_Task) *wire.SagaReport {
	plan, err := t.plan(saga, task)
	if err != nil {
		return callout.Failure(wire.SagaReport_REFUSED, err.Error())
	}
	if err := t.untilFresh(ctx); err != nil {
		return callout.Failure(wire.SagaReport_FAILED, err.Error())
	}
	var reads []byte
	review := func() *wire.Refusal {
		findings, refusal := plan.Findings()
		if saga.GetProgress().GetPhase() == wire.SagaProgress_FORWARD { // nothing can refer to a compensation's
			reads = readsAsJSON(findings.Reads)
		}
		return refusal
	}
	deadline, _ := ctx.Deadline()
	result := t.runs.Manager.Commit(ctx, txnmgr.Request{Work: txnmgr.Work{Parts: plan.Parts, Review: review},
		ID: t.runs.Clock.NewID(time.Until(deadline) + api.IDMargin), Age: time.Duration(saga.GetProgress().GetStarted()),
		Last: func() rm.Part {
			report := callout.Success(reads)
			dispatch.Address(report, saga)
			return t.runs.Store.PlanRuns(workflow.SagaOp(t.op(saga.GetStart().GetName(), reporting(report)))).Parts()[0]
		}})
	switch cause := result.Refusal.GetCause(); {
	case result.Outcome == api.Outcome_committed || cause == api.Cause_fenced:
		return nil
	case result.Outcome == api.Outcome_aborted && coordinator.ConsumesName(cause):
		return callout.Failure(wire.SagaReport_REFUSED, result.Refusal.GetReason())
	default:
		return callout.Failure(wire.SagaReport_FAILED, result.Refusal.GetReason())
	}
}

// readsAsJSON is an object with each key's last value, as text, or null if it is missing.
func readsAsJSON(reads []*api.Read) []byte {
	if len(reads) == 0 {
		return nil
	}
	object, places := document.Value{Kind: document.Object}, map[string]int{}
	for _, read := range reads {
		value := document.Value{Key: read.GetKey(), Text: "null"}
		if read.GetFound() {
			value.Kind, value.Text = document.String, read.GetValue()+string(read.GetBinaryValue())
		}
		if at, seen := places[value.Key]; seen {
			object.Items[at] = value
		} else {
			places[value.Key], object.Items = len(object.Items), append(object.Items, value)
		}
	}
	return object.AppendJSON(nil)
}

// NewID makes what services know a saga by. Its name is there for people; what
// follows tells two uses of the name apart. DTM's barrier tables take 128 characters.
func NewID(name string, nonce fsm.ID) string {
	const nameBytes = 64
	id := []byte(name[:min(len(name), nameBytes)])
	for i, c := range id {
		if (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '-' {
			id[i] = '_'
		}
	}
	return string(fmt.Appendf(id, ".%016x%08x", nonce.High, nonce.Low))
}
