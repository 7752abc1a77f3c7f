package workflow_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

var themes = [][]func(*writer) *wire.Command{
	{(*writer).start, (*writer).claim, (*writer).record, (*writer).record, (*writer).record, (*writer).steer, (*writer).turn},
	{(*writer).startSaga, (*writer).report, (*writer).report, (*writer).report, (*writer).steerSaga},
}

func TestALogOfRunsGivesWhatItDid(t *testing.T) {
	fsmtest.Histories[*shard.State]{File: "testdata/level2.sum", Seeds: 100, Steps: 200, Twins: 12, New: shard.New,
		Start: func(seed int, random fsmtest.Random, s *shard.State) fsmtest.Writer {
			theme := append(slices.Clip(themes[seed%2]), (*writer).tick, (*writer).finish)
			if seed%4 >= 2 {
				shuttle := &fsmtest.Shuttle{Random: random, Kind: wire.SlotKind_RUNS, Slots: fsmtest.SlotsOf("a", "b", api.SagaPrefix+"a", api.SagaPrefix+"b", "key:k", "nightly")}
				move := func(*writer) *wire.Command { return shuttle.Next(s.Slots()) }
				theme = append(theme, move, move)
			}
			return &writer{Random: random, shard: s, theme: theme}
		},
		Whole: []proto.Message{&wire.RunTotals{}, &wire.RunTotals_Type{}, &wire.RunChange{}, &wire.RunLease{}, &wire.Holding_Transfer{}, &wire.Holding_Litter{}, &wire.Handover{}},
		Unset: []protoreflect.Name{"trash", "cursor", // for long histories, and many rows
			"version", "written", "forgotten", "retention"}, // a move of keys has these
	}.Check(t)
}

type writer struct {
	fsmtest.Random
	shard *shard.State
	theme []func(*writer) *wire.Command
	count int64
	now   time.Duration
}

func draw[T any](w *writer, choices ...T) T { return fsmtest.Pick(w.Random, choices...) }

func (w *writer) Next() *wire.Command {
	if w.count++; w.count == 1 || w.OneIn(150) || w.shard.Slots().Holding.GetArrival() != nil && w.OneIn(20) {
		return &wire.Command{Kind: &wire.Command_Bootstrap{Bootstrap: &wire.ClusterConfig{Plan: &wire.Plan{Features: fsm.Level2, Quota: draw[int64](w, 0, 0, 6000)}}}}
	}
	command := draw(w, w.theme...)(w)
	command.Now = int64(w.now)
	return command
}

func (w *writer) name() string { return draw(w, names...) }

func (w *writer) send(ops ...*wire.RunOp) *wire.Command {
	id := &wire.Id{Expires: int64(w.now + time.Second), High: uint64(w.count)}
	if w.OneIn(4) && ops[0].GetClaim() == nil {
		return &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: &wire.BranchId{Attempt: id}, Ops: opsOf(ops)}}}
	}
	return &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: id, Ops: opsOf(ops)}}}
}

func (w *writer) finish() *wire.Command {
	for _, branch := range w.shard.Survey().GetPrepared() {
		return &wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch.GetId(), Commit: !w.OneIn(3)}}}
	}
	return w.tick()
}

const retention = int64(6 * time.Second)

func (w *writer) tick() *wire.Command {
	w.now += time.Second
	tick := &wire.RunTick{NowMs: w.count, ForgetBefore: int64(w.now) - retention, Retention: retention}
	for name, fence := range w.shard.Runs().Leases() {
		if w.OneIn(8) {
			tick.Lapsed = append(tick.Lapsed, &wire.RunLease{Name: name, Fence: fence})
		}
	}
	return &wire.Command{Kind: &wire.Command_RunTick{RunTick: tick}}
}

func (w *writer) start() *wire.Command {
	op := startAt(w.name(), draw(w, "order", "order", "refund"), w.count, map[string]string{"k": draw(w, "x", "y")})
	switch w.IntN(6) {
	case 0, 1:
		op.Operation.GetStart().Key = "k"
	case 2:
		op.Claim = &wire.RunClaim{Worker: "w", Build: "v1"}
	case 3:
		op = &wire.RunOp{Operation: &api.WorkflowOperation{Name: "nightly"}, Schedule: &wire.ScheduleChange{Schedule: draw(w, nil, &api.Schedule{Name: "nightly", NextMs: w.count})}}
	}
	return w.send(workflow.Expand(op)...)
}

func (w *writer) claim() *wire.Command {
	return &wire.Command{Kind: &wire.Command_RunClaim{RunClaim: &wire.RunClaim{Worker: "w", Build: draw(w, "v1", "v2"), Names: names, Limits: map[string]uint32{"refund": 1}}}}
}

func (w *writer) record() *wire.Command {
	name, with := w.name(), &record{WakeMs: w.count + w.Int64N(20), Then: draw(w, 0, 0, 0, release, suspend, suspend, stuck, diverged), Step: "pay"}
	for held, fence := range w.shard.Runs().Leases() {
		if task := w.shard.Runs().Task(&wire.RunLease{Name: held, Fence: fence}, new(0)); held == name || with.GetFence() == 0 {
			name, with.Fence, with.Position, with.Accepted = held, fence, task.GetWorkflow().GetEvents(), draw(w, task.GetAccepted(), task.GetReceived())
		}
	}
	op := log(name, with, draw(w, nil, []kind{step}, []kind{step, done}, []kind{api.WorkflowEvent_cancel, api.WorkflowEvent_compensating},
		[]kind{api.WorkflowEvent_no_return}, []kind{api.WorkflowEvent_started}, []kind{completed}, []kind{compensated})...)
	if w.OneIn(2) {
		return recordsOf(op, op)
	}
	return w.send(op)
}

func (w *writer) steer() *wire.Command {
	name := w.name()
	op := draw(w, signal(name, "1"), signal(name, "2"), cancel(name), steer(name, api.SteerWorkflowRequest_retry+api.SteerWorkflowRequest_Action(w.IntN(5))))
	op.AtMs = w.count
	return w.send(op)
}

func (w *writer) turn() *wire.Command {
	if serial, turn := firstTurn(w.shard.Runs()); turn != nil {
		return w.send(workflow.Delivery(serial, turn)...)
	}
	return w.claim()
}

func (w *writer) sagaOp(name string, command *wire.SagaCommand) *wire.SagaOp {
	return &wire.SagaOp{Name: name, Kind: &wire.SagaOp_Command{Command: command}, AtMs: w.count, Retention: retention}
}

func applying(op *wire.SagaOp) *wire.Command {
	return &wire.Command{Kind: &wire.Command_RunSaga{RunSaga: op}}
}

func (w *writer) seconds(choices ...int64) int64 { return draw(w, choices...) * int64(time.Second) }

func (w *writer) startSaga() *wire.Command {
	plan := &wire.SagaPlan{Retry: &wire.SagaPlan_Retry{Tries: draw[uint32](w, 0, 0, 2), StuckAfter: 2, Backoff: int64(time.Second / 2), MaxBackoff: w.seconds(2)},
		Timeout: w.seconds(0, 0, 5), Callback: draw(w, "", "", "u"), Retention: w.seconds(0, 1, 9), Labels: draw(w, nil, []string{"k=v"})}
	progress := &wire.SagaProgress{Due: true}
	for i := range 1 + w.IntN(3) {
		task, name := &wire.SagaPlan_Task{Url: draw(w, "u", "u", ""), Body: "${a}"}, fmt.Sprint(i)
		plan.Steps = append(plan.Steps, draw(w, &wire.SagaPlan_Step{Name: name, Sleep: w.seconds(1)}, &wire.SagaPlan_Step{Name: name, Signal: "go", Timeout: w.seconds(0, 3)},
			&wire.SagaPlan_Step{Name: name, Action: task, Pivot: w.OneIn(2)}, &wire.SagaPlan_Step{Name: name, Action: task, Compensation: task}, &wire.SagaPlan_Step{Name: name, Action: task, Compensation: task}))
		progress.Steps = append(progress.Steps, &wire.SagaProgress_Step{Result: w.result()})
	}
	start := &wire.SagaStart{Name: w.name(), Id: fmt.Sprint(w.count), Digest: []byte(draw(w, "a", "a", "b")), Plan: plan, Expires: int64(w.now) + w.seconds(0, 2, 9)}
	switch {
	case w.OneIn(5):
		return applying(w.sagaOp("", &wire.SagaCommand{Kind: &wire.SagaCommand_LeaderTerm{LeaderTerm: uint64(w.count)}}))
	case w.OneIn(2) && plan.GetSteps()[0].GetAction() != nil:
		return w.send(workflow.SagaOp(&wire.SagaOp{Name: start.GetName(), Kind: &wire.SagaOp_Adopt{Adopt: &wire.Saga{Start: start, Progress: progress}}}))
	default:
		return applying(w.sagaOp(start.GetName(), &wire.SagaCommand{Kind: &wire.SagaCommand_Start{Start: start}}))
	}
}

func (w *writer) result() string { return strings.Repeat("1", draw(w, 0, 1, 1, 256, 257, 3000)) }

func (w *writer) report() *wire.Command {
	name := w.name()
	report := &wire.SagaReport{Turn: w.shard.Runs().Saga(name).GetProgress().GetTurn(), Outcome: draw(w, wire.SagaReport_DONE, wire.SagaReport_Outcome(w.IntN(4))),
		Result: w.result(), Error: draw(w, "", "why"), Jitter: w.Uint32(), Inert: w.OneIn(3), Final: w.OneIn(4), RetryAfter: w.seconds(0, 0, 0, 2)}
	op := w.sagaOp(name, &wire.SagaCommand{Kind: &wire.SagaCommand_Report{Report: report}})
	if w.OneIn(4) {
		return w.send(workflow.SagaOp(op))
	}
	return applying(op)
}

func (w *writer) steerSaga() *wire.Command {
	request := &api.SteerSagaRequest{Name: w.name(), Action: api.SteerSagaRequest_retry + api.SteerSagaRequest_Action(w.IntN(4)), SignalName: "go",
		Result: w.result(), Nonce: uint64(w.count), Compensation: w.OneIn(3)}
	request.Failed = request.GetAction() == api.SteerSagaRequest_resolve && !request.GetCompensation() && w.OneIn(2)
	return applying(w.sagaOp(request.GetName(), &wire.SagaCommand{Kind: &wire.SagaCommand_Steer{Steer: request}}))
}

func (w *writer) Read() []any {
	runs, name := w.shard.Runs(), w.name()
	return []any{runs.Bytes(), runs.History(&api.GetWorkflowHistoryRequest{Name: draw(w, "", api.SagaPrefix) + name}), runs.Defined(name),
		runs.List(&api.ListWorkflowsRequest{Label: draw(w, nil, []string{"k=x"})}), runs.ListSagas(&api.ListSagasRequest{Label: draw(w, nil, []string{"k=v"})}, w.now)}
}
