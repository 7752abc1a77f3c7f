package workflow_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

type (
	record = api.WorkflowOperation_Record
	kind   = api.WorkflowEvent_Kind
)

// rig is a shard, since the locks are part of the protocol.
type rig struct {
	*fsmtest.Twin[*shard.State]
	t   fsmtest.T
	ids uint64
	now time.Duration
}

func newRig(t fsmtest.T, quota int64) *rig {
	return &rig{Twin: fsmtest.New(t, shard.New, &wire.Plan{Features: fsm.Level2, Quota: quota}), t: t}
}

func (r *rig) runs() *workflow.State { return r.Machine.Runs() }

func (r *rig) apply(command *wire.Command) *wire.Result {
	command.Now = int64(r.now)
	return r.Apply(command)
}

func (r *rig) id() *wire.Id {
	r.ids++
	return fsm.ID{Expires: r.now + time.Second, High: r.ids}.Wire()
}

func opsOf(runs []*wire.RunOp) (ops []*wire.Op) {
	for i, run := range runs {
		ops = append(ops, &wire.Op{Kind: wire.Op_RUN, Key: workflow.Lock(run), Run: run, Position: uint32(i + 1)})
	}
	return ops
}

// verdict is "ok", "blocked" or a cause.
func verdict(result *wire.Result) string {
	switch e := result.GetEvaluation(); {
	case e.GetBlocked() != nil:
		return "blocked"
	case e.GetRefusal() != nil:
		return e.GetRefusal().GetCause().String()
	default:
		return "ok"
	}
}

func (r *rig) try(ops ...*wire.RunOp) string {
	return verdict(r.apply(&wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: r.id(), Ops: opsOf(ops)}}}))
}

func (r *rig) expect(want string, ops ...*wire.RunOp) {
	r.t.Helper()
	if got := r.try(ops...); got != want {
		r.t.Fatalf("%.300v gives %s, want %s", ops, got, want)
	}
}

func (r *rig) prepare(ops ...*wire.RunOp) (_ string, finish func(commit bool)) {
	branch := &wire.BranchId{Attempt: r.id()}
	return verdict(r.apply(&wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch, Ops: opsOf(ops)}}})), func(commit bool) {
		r.apply(&wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch, Commit: commit}}})
	}
}

// recordAll lists the records that a RunRecords leaves unlogged.
func (r *rig) recordAll(ops ...*wire.RunOp) []uint32 {
	return r.apply(recordsOf(ops...)).GetRun().GetUnlogged()
}

func recordsOf(ops ...*wire.RunOp) *wire.Command {
	records := &wire.RunRecords{}
	for _, op := range ops {
		records.Records = append(records.Records, op.GetOperation())
	}
	return &wire.Command{Kind: &wire.Command_RunRecords{RunRecords: records}}
}

// claim returns the fence, or 0.
func (r *rig) claim(name, build string) uint64 {
	claim := &wire.RunClaim{Worker: "w", Build: build, Names: []string{name}}
	for _, lease := range r.apply(&wire.Command{Kind: &wire.Command_RunClaim{RunClaim: claim}}).GetRun().GetClaimed() {
		return lease.GetFence()
	}
	return 0
}

func (r *rig) tick(tick *wire.RunTick) {
	for r.apply(&wire.Command{Kind: &wire.Command_RunTick{RunTick: tick}}).GetRun().GetMore() {
		continue
	}
}

func (r *rig) lapse(name string, fence uint64) {
	r.tick(&wire.RunTick{Lapsed: []*wire.RunLease{{Name: name, Fence: fence}}})
}

func (r *rig) restart() {
	r.apply(&wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Features: fsm.Level2}}}})
}

func (r *rig) get(name string) *api.Workflow {
	run, _ := r.runs().Get(name)
	return run
}

// stands checks a run's state, whether it is queued or held, and the kinds of its events after the first.
func (r *rig) stands(name, want string) {
	r.t.Helper()
	run := r.get(name)
	words := []string{run.GetState()}
	if run.GetQueued() {
		words = append(words, "queued")
	}
	if run.GetWorker() != "" {
		words = append(words, "held")
	}
	for i, event := range r.runs().History(&api.GetWorkflowHistoryRequest{Name: name}).GetEvents() {
		if i > 0 {
			words = append(words, event.GetKind().String())
		}
	}
	if got := strings.Join(words, " "); got != want {
		r.t.Fatalf("%s is %q, want %q", name, got, want)
	}
}

func (r *rig) rows() (count int) {
	for chunk := range r.Machine.Snapshot() {
		count += len(chunk.GetRows().GetKeys())
	}
	return count
}

func startAt(name, workflowType string, at int64, labels map[string]string) *wire.RunOp {
	return &wire.RunOp{Id: fmt.Sprint("id-", at), AtMs: at, Digest: []byte(workflowType), Operation: &api.WorkflowOperation{Name: name,
		Kind: &api.WorkflowOperation_Start_{Start: &api.WorkflowOperation_Start{Type: workflowType, Labels: labels}}}}
}

func start(name string) *wire.RunOp { return startAt(name, "order", 1, nil) }

func signal(name, value string) *wire.RunOp {
	return &wire.RunOp{Operation: &api.WorkflowOperation{Name: name, Kind: &api.WorkflowOperation_Signal_{Signal: &api.WorkflowOperation_Signal{Name: "s", Value: value}}}}
}

func cancel(name string) *wire.RunOp {
	return &wire.RunOp{Operation: &api.WorkflowOperation{Name: name, Kind: &api.WorkflowOperation_Cancel_{Cancel: &api.WorkflowOperation_Cancel{}}}}
}

func steer(name string, action api.SteerWorkflowRequest_Action) *wire.RunOp {
	return &wire.RunOp{Operation: &api.WorkflowOperation{Name: name}, Steer: &api.SteerWorkflowRequest{Action: action, Step: "pay"}}
}

func log(name string, with *record, kinds ...kind) *wire.RunOp {
	for _, each := range kinds {
		with.Events = append(with.Events, &api.WorkflowEvent{Kind: each})
	}
	return &wire.RunOp{Operation: &api.WorkflowOperation{Name: name, Kind: &api.WorkflowOperation_Record_{Record: with}}}
}
