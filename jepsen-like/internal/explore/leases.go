package explore

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

const (
	maxWorkers       = 3
	runName, payment = "run", "payment"
)

// leaseWorld is a run with one atomic step, and workers that each take it once. Any of them may try the step or log its failure,
// at any later time. The coordinator is a choice of one outcome for each branch, as the other cases show it to be.
type leaseWorld struct {
	shard stateNumber
	// fences has each worker's, once it has claimed the run. Due is those for whom the step was then still to do.
	fences                                [maxWorkers]uint8
	due, votedYes, mayCommit, mayRollBack set
}

// runView is what the invariants see of the shard.
type runView struct {
	worker         string
	prepared       int
	done, failed   int
	paid           int
	cancel, queued bool
}

func lookAtRun(state *shard.State) runView {
	history := state.Runs().History(&api.GetWorkflowHistoryRequest{Name: runName})
	run := history.GetWorkflow()
	view := runView{worker: run.GetWorker(), prepared: len(state.Survey().GetPrepared()), cancel: run.GetCancel() != "", queued: run.GetQueued()}
	for _, event := range history.GetEvents() {
		if event.GetKind() == api.WorkflowEvent_done {
			view.done++
		} else if event.GetKind() == api.WorkflowEvent_failed {
			view.failed++
		}
	}
	// The payment's own lock would block a read.
	for chunk := range state.Snapshot() {
		for _, key := range chunk.GetRows().GetKeys() {
			if strings.Contains(string(key), payment) {
				view.paid++
			}
		}
	}
	return view
}

type leases struct {
	shard    *group[*shard.State, runView]
	steps    []transition[leaseWorld]
	refusals int
}

// Leases visits every state of a leaseWorld, and counts the records that were fenced. An error is a *Violation.
func Leases() (_ Report, fenced int, err error) {
	l := &leases{}
	if l.shard, err = newGroup("the shard", &wire.ClusterConfig{Plan: &wire.Plan{Features: fsm.Level2}}, shard.New, lookAtRun); err != nil {
		return Report{}, 0, &Violation{Cause: err}
	}
	l.add("the run starts", nil, func(*leaseWorld) *wire.Command {
		return execute(1, onRun(&api.WorkflowOperation{Kind: &api.WorkflowOperation_Start_{Start: &api.WorkflowOperation_Start{Type: "order"}}}))
	}, nil)
	l.add("the run is cancelled", nil, func(*leaseWorld) *wire.Command {
		return execute(2, onRun(&api.WorkflowOperation{Kind: &api.WorkflowOperation_Cancel_{Cancel: &api.WorkflowOperation_Cancel{IfPossible: true}}}))
	}, nil)
	for worker := range maxWorkers {
		l.addWorker(worker)
	}
	report, err := search(l.steps, func(w *leaseWorld) error {
		if view := l.view(w); view.paid != view.done || view.done+view.failed > 1 {
			return fmt.Errorf("exactly once: the step has paid %d times, and is logged as done %d times and as failed %d times", view.paid, view.done, view.failed)
		}
		return nil
	})
	return report, l.refusals, err
}

func (l *leases) view(w *leaseWorld) runView { return l.shard.states[w.shard].view }

func onRun(operation *api.WorkflowOperation) *wire.Op {
	operation.Name = runName
	op := &wire.RunOp{Operation: operation}
	return &wire.Op{Kind: wire.Op_RUN, Key: workflow.Lock(op), Run: op}
}

func idOf(number int) fsm.ID { return fsm.ID{Expires: time.Second, High: uint64(number)} }

func execute(number int, op *wire.Op) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Execute{Execute: &wire.Execute{Request: idOf(number).Wire(), Ops: []*wire.Op{op}}}}
}

// add takes a heard that may be nil, which also gets the view from before the command.
func (l *leases) add(name string, enabled func(*leaseWorld) bool, command func(*leaseWorld) *wire.Command, heard func(*leaseWorld, runView, *wire.Result) error) {
	l.steps = append(l.steps, transition[leaseWorld]{name, enabled, func(w *leaseWorld) error {
		sent, before := command(w), l.view(w)
		result, err := l.shard.run(&w.shard, sent)
		if err != nil {
			return err
		}
		if before.prepared > 0 && sent.GetFinish() == nil && l.view(w) != before {
			return errors.New("a prepared record locks its run: the run has changed all the same")
		}
		if heard == nil {
			return nil
		}
		return heard(w, before, result)
	}})
}

func (l *leases) addWorker(worker int) {
	name, bit := "worker "+strconv.Itoa(worker+1), set(1)<<worker
	holds := func(w *leaseWorld) bool { return w.fences[worker] != 0 }
	due := func(w *leaseWorld) bool { return w.due.has(bit) }
	record := func(w *leaseWorld, kinds ...api.WorkflowEvent_Kind) *wire.Op {
		record := &api.WorkflowOperation_Record{Fence: uint64(w.fences[worker]), Position: 1}
		for _, kind := range kinds {
			record.Events = append(record.Events, &api.WorkflowEvent{Kind: kind})
		}
		return onRun(&api.WorkflowOperation{Kind: &api.WorkflowOperation_Record_{Record: record}})
	}
	// judge allows a change to the run only from the worker that holds it.
	judge := func(w *leaseWorld, before runView, result *wire.Result, hasEvents bool) error {
		if result.GetEvaluation().GetRefusal().GetCause() == api.Cause_fenced {
			l.refusals++
		}
		if l.view(w) != before && (before.worker != name || hasEvents && before.cancel) {
			return fmt.Errorf("fencing: the lease of %s changes the run %+v", name, before)
		}
		return nil
	}
	branch := fsm.BranchID{Attempt: idOf(10 * (worker + 1))}.Wire()

	// They are alike, so one order of claims stands for all.
	l.add(name+" claims the run", func(w *leaseWorld) bool { return !holds(w) && (worker == 0 || w.fences[worker-1] != 0) }, func(*leaseWorld) *wire.Command {
		return &wire.Command{Kind: &wire.Command_RunClaim{RunClaim: &wire.RunClaim{Worker: name, Names: []string{runName}}}}
	}, func(w *leaseWorld, before runView, result *wire.Result) error {
		for _, lease := range result.GetRun().GetClaimed() {
			if w.fences[worker] = uint8(lease.GetFence()); before.done+before.failed == 0 {
				w.due |= bit
			}
			if !before.queued {
				return fmt.Errorf("one lease: %s gets the run %+v", name, before)
			}
		}
		return nil
	})
	l.add("the lease of "+name+" lapses", holds, func(w *leaseWorld) *wire.Command {
		return &wire.Command{Kind: &wire.Command_RunTick{RunTick: &wire.RunTick{Lapsed: []*wire.RunLease{{Name: runName, Fence: uint64(w.fences[worker])}}}}}
	}, func(w *leaseWorld, before runView, result *wire.Result) error { return judge(w, before, result, false) })
	l.add(name+" prepares the step", due, func(w *leaseWorld) *wire.Command {
		return &wire.Command{Kind: &wire.Command_Prepare{Prepare: &wire.Prepare{Branch: branch, Ops: []*wire.Op{
			{Kind: wire.Op_PUT, Key: payment + name}, record(w, api.WorkflowEvent_atomic, api.WorkflowEvent_done)}}}}
	}, func(w *leaseWorld, before runView, result *wire.Result) error {
		if answer := result.GetEvaluation(); answer.GetRefusal() == nil && answer.GetBlocked() == nil {
			w.votedYes |= bit
		}
		return judge(w, before, result, true)
	})
	l.add(name+" logs the step's failure", due, func(w *leaseWorld) *wire.Command {
		return execute(10*(worker+1)+1, record(w, api.WorkflowEvent_atomic, api.WorkflowEvent_failed))
	}, func(w *leaseWorld, before runView, result *wire.Result) error { return judge(w, before, result, true) })
	finish := func(commit bool) func(*leaseWorld) *wire.Command {
		return func(w *leaseWorld) *wire.Command {
			if commit {
				w.mayCommit |= bit
			} else {
				w.mayRollBack |= bit
			}
			return &wire.Command{Kind: &wire.Command_Finish{Finish: &wire.Finish{Branch: branch, Commit: commit}}}
		}
	}
	l.add("the step of "+name+" commits", func(w *leaseWorld) bool { return w.votedYes.has(bit) && !w.mayRollBack.has(bit) }, finish(true), nil)
	l.add("the step of "+name+" rolls back", func(w *leaseWorld) bool { return w.votedYes.has(bit) && !w.mayCommit.has(bit) }, finish(false), nil)
}
