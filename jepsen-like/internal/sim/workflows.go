package sim

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/jepsen-like/internal/history"
)

const (
	runType = "order"
	// runSteps are atomic, and each adds two events to a history.
	runSteps = 2
)

// workflowRuns starts runs, some under one key, and plays workers that never renew a lease and never take a hint that they have lost it.
func workflowRuns(prefix string) workload {
	t := &tally{prefix: "{" + prefix + "counts}"}
	var waiting atomic.Bool
	step := func(c *client) {
		request := &api.StartWorkflowRequest{Name: t.next("run"), Type: runType, Key: pick(c.luck, "", "shared"), TimeoutMs: c.timeoutMs()}
		// For another client's start to find. Two polls that one run wakes would take it in any order.
		if c.oneIn(2) && waiting.CompareAndSwap(false, true) {
			c.serve(t, c.IntN(c.cluster.partitions()), 300)
			waiting.Store(false)
		}
		for again := true; again; again = c.oneIn(4) {
			_, _ = send(c, (*service.Service).StartWorkflow, request) // the last look tells
		}
		c.serveRuns(t)
	}
	return workload{name: "workflows", step: step, close: func(c *client) { c.finishRuns(t) }}
}

func (c *cluster) partitions() (count int) {
	c.locked(func() { count = len(c.audit.layout().GetShards()) })
	return count
}

func (c *client) serveRuns(t *tally) {
	for partition := range c.cluster.partitions() {
		c.serve(t, partition, 0)
	}
}

func (c *client) serve(t *tally, partition int, waitMs uint32) {
	polled, _ := send(c, (*service.Service).PollWorkflows, &api.PollWorkflowsRequest{Partition: uint32(partition), WaitMs: waitMs,
		Worker: fmt.Sprint("worker-", c.number), Build: "v1", Types: []string{runType}, Limit: 1}) // a lease that it has not heard of lapses
	for _, task := range polled.GetTasks() {
		c.drive(t, uint32(partition), task)
	}
}

// drive sends each record up to twice, whatever has come of the first send.
func (c *client) drive(t *tally, partition uint32, task *api.WorkflowTask) {
	name := task.GetWorkflow().GetName()
	for position := task.GetWorkflow().GetEvents(); position < 1+2*runSteps; position += 2 {
		if !c.calm && c.oneIn(5) {
			time.Sleep(c.between(api.WorkflowLease, 2*api.WorkflowLease))
		}
		record := &api.WorkflowOperation_Record{Fence: task.GetFence(), Position: position,
			Events: []*api.WorkflowEvent{{Kind: api.WorkflowEvent_atomic}, {Kind: api.WorkflowEvent_done}}}
		for range pick(c.luck, 1, 1, 2) {
			answer := c.submit(&history.Op{}, false, share{add(t.key(name, fmt.Sprint(position/2)), 1)},
				share{{Kind: &api.Operation_Workflow{Workflow: &api.WorkflowOperation{Name: name, Kind: &api.WorkflowOperation_Record_{Record: record}}}}})
			if answer.GetCause() == api.Cause_fenced {
				c.cluster.locked(func() { c.cluster.counts[Fenced]++ })
			}
		}
	}
	// The end has nothing beside it, and is logged only if both steps are.
	end := &api.WorkflowOperation_Record{Fence: task.GetFence(), Position: 1 + 2*runSteps, Events: []*api.WorkflowEvent{{Kind: api.WorkflowEvent_completed}}}
	_, _ = send(c, (*service.Service).RecordWorkflows, &api.RecordWorkflowsRequest{Partition: partition,
		Records: []*api.WorkflowOperation{{Name: name, Kind: &api.WorkflowOperation_Record_{Record: end}}}}) // or else the lease lapses
}

// finishRuns requires every run to end, with each of its steps counted once.
func (c *client) finishRuns(t *tally) {
	unfinished := func() (count uint64) {
		c.cluster.locked(func() {
			for group := range c.cluster.audit.shards {
				count += c.cluster.audit.runsOf(group).Unfinished()
			}
		})
		return count
	}
	for end := c.cluster.now() + retryLimit; unfinished() > 0 && c.cluster.now() < end; time.Sleep(c.between(time.Millisecond, 200*time.Millisecond)) {
		c.serveRuns(t)
	}
	counts := c.read(false, scan(t.prefix)).GetReads()
	for _, name := range t.names {
		run, err := ask(c, (*service.Service).GetWorkflow, &api.GetWorkflowRequest{Name: name})
		c.cluster.locked(func() {
			want := int64(0)
			if run.GetState() == api.SagaCompleted {
				want = 1
				c.cluster.counts[RunCompleted]++
			} else if grpcstatus.Code(err) != codes.NotFound {
				c.cluster.fail("runs end: with no fault, %s shows as {%v}: %v", name, run, err)
			}
			for step := range runSteps {
				if got := numberAt(counts, t.key(name, fmt.Sprint(step))); got != want {
					c.cluster.fail("exactly once: step %d of {%v} has counted %d", step, run, got)
				}
			}
		})
	}
	c.cluster.locked(func() { c.cluster.counts[RunTakenOver] = c.cluster.audit.leases.takenOver })
}

// leaseAudit holds the shards' logs against the promises of leases and keys.
type leaseAudit struct {
	fences map[string]uint64 // the latest, by run
	// keys has the run that has been claimed under each, until a record that ends it is accepted.
	keys      map[string]string
	takenOver int
}

func (a *leaseAudit) apply(state *workflow.State, command *wire.Command, result *wire.Result) error {
	for _, lease := range result.GetRun().GetClaimed() {
		name := lease.GetName()
		if a.fences[name] != 0 {
			a.takenOver++
		}
		run, _ := state.Get(name)
		if a.fences[name] = lease.GetFence(); run.GetKey() != "" {
			if other := a.keys[run.GetKey()]; other != "" && other != name {
				return fmt.Errorf("one at a time: %s is claimed while %s has its key", name, other)
			}
			a.keys[run.GetKey()] = name
		}
	}
	var accepted []*api.WorkflowOperation
	for i, operation := range command.GetRunRecords().GetRecords() {
		if !slices.Contains(result.GetRun().GetUnlogged(), uint32(i)) {
			accepted = append(accepted, operation)
		}
	}
	if evaluation := result.GetEvaluation(); passed(result) && !evaluation.GetReplayed() && (command.GetExecute() == nil || evaluation.GetDecision() != nil) {
		for _, op := range slices.Concat(command.GetPrepare().GetOps(), command.GetExecute().GetOps()) {
			accepted = append(accepted, op.GetRun().GetOperation())
		}
	}
	for _, operation := range accepted {
		name, record := operation.GetName(), operation.GetRecord()
		if record != nil && record.GetFence() != a.fences[name] {
			return fmt.Errorf("fencing: a record of %s under the fence %d is accepted after the claim with %d", name, record.GetFence(), a.fences[name])
		}
		if slices.ContainsFunc(record.GetEvents(), (*api.WorkflowEvent).Ends) {
			maps.DeleteFunc(a.keys, func(_, holder string) bool { return holder == name })
		}
	}
	return nil
}
