package workflow

import (
	"fmt"
	"iter"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// maxLapses stops a run that kills each worker that takes it, and the other runs' steps with it.
const maxLapses = 16

// Queue is the runs of one type that wait for a worker. Those that have diverged are for one build.
type Queue struct{ Type, Build string }

// Waiting returns up to so many runs of a queue from a place on, longest waiting first, and whether it has left any out. It
// also returns the place before which there is nothing for this queue any more: later runs get greater serial numbers.
func (s *State) Waiting(queue Queue, from uint64, limit int) (names []string, first uint64, rest bool) {
	diverged, totals := queue.Build != "", s.types[queue.Type]
	if s.parking != "" {
		return nil, from, false
	}
	first = s.serial + 1
	if totals == nil || !diverged && totals.GetReady() == 0 || diverged && totals.GetStates()[stateNumber(api.WorkflowDiverged)] == 0 {
		return nil, first, false
	}
	prefix, looked := queuePrefix(queue.Type, diverged), 0
	for key, row := range s.rows.Ascend(prefix+number(from), fsm.After(prefix)) {
		name := string(row)
		if looked++; looked < rowsPerView && diverged && slices.Contains(s.run(name).GetMismatched(), queue.Build) {
			continue
		}
		serial, _ := splitNumber(key[len(prefix):])
		if first = min(first, uint64(serial)); looked >= rowsPerView || len(names) == limit {
			return names, first, true
		}
		if s.locked(name) {
			rest = true
		} else {
			names = append(names, name)
		}
	}
	return names, first, rest
}

// Claim leases runs.
func (s *State) Claim(claim *wire.RunClaim) (claimed []*wire.RunLease) {
	for _, name := range claim.GetNames() {
		old := s.run(name)
		waits := old.GetPhase() == wire.Run_READY || old.GetPhase() == wire.Run_DIVERGED && !slices.Contains(old.GetMismatched(), claim.GetBuild())
		if old == nil || !waits || s.locked(name) || s.parking != "" || s.askUnderLimit(old, claim.GetLimits()[old.GetWorkflow().GetType()]) {
			continue
		}
		run := s.update(old, func(run *wire.Run) { lease(run, claim) })
		claimed = append(claimed, &wire.RunLease{Name: name, Fence: run.GetSerial()})
	}
	return claimed
}

func lease(run *wire.Run, claim *wire.RunClaim) {
	run.Phase, run.Build, run.Workflow.Worker = wire.Run_LEASED, claim.GetBuild(), claim.GetWorker()
	run.CancelOffered = run.GetWorkflow().GetCancel() != ""
}

// Claimed is what the claim of a start has got, right after its commit. It is nothing if the name had a run already.
func (s *State) Claimed(op *wire.RunOp) []*wire.RunLease {
	name := op.GetOperation().GetName()
	if run := s.run(name); run.GetWorkflow().GetId() == op.GetId() && run.GetPhase() == wire.Run_LEASED {
		return []*wire.RunLease{{Name: name, Fence: run.GetSerial()}}
	}
	return nil
}

// Held reports whether a worker holds any run.
func (s *State) Held() bool { return s.leases.Len() > 0 }

// Leases yields each run that a worker holds, with its fence.
func (s *State) Leases() iter.Seq2[string, uint64] { return s.leases.Scan }

func (s *State) lapse(lease *wire.RunLease) {
	if fence, held := s.leases.Get(lease.GetName()); !held || fence != lease.GetFence() || s.locked(lease.GetName()) {
		return
	}
	s.update(s.run(lease.GetName()), func(run *wire.Run) {
		if run.Phase, run.Lapses = wire.Run_READY, run.GetLapses()+1; run.GetLapses() >= maxLapses {
			run.Phase, run.Workflow.Error = wire.Run_STUCK, fmt.Sprintf("%d workers in a row fell silent while they held it; its step may be what stops them", maxLapses)
		}
	})
}

// Task is what a worker needs of a run that it has claimed, or nil if it has lost that. Room is for the history, and is used up.
func (s *State) Task(lease *wire.RunLease, room *int) *api.WorkflowTask {
	run := s.run(lease.GetName())
	if run.GetPhase() != wire.Run_LEASED || run.GetSerial() != lease.GetFence() {
		return nil
	}
	task := &api.WorkflowTask{Workflow: shown(run), Fence: lease.GetFence(),
		Accepted: run.GetAccepted(), Received: run.GetReceived(), Transaction: run.GetTransaction()}
	task.Events, task.NextPage = s.page(run, 0, room)
	return task
}

// News is what a worker does not know of a run that it holds, or nil. Room is for the messages, and is used up.
func (s *State) News(lease *api.RenewWorkflowsRequest_Lease, room *int) *api.WorkflowNews {
	news := &api.WorkflowNews{Fence: lease.GetFence()}
	if lease.GetFence() > s.serial { // this replica is behind
		return nil
	}
	if fence, _ := s.leases.Get(lease.GetName()); fence != lease.GetFence() {
		news.Lost = true
		return news
	}
	run := s.run(lease.GetName())
	news.Skipped = max(lease.GetReceived(), run.GetAccepted())
	for number := news.GetSkipped(); number < run.GetReceived() && *room > 0; number++ {
		row := s.rows.Get(messageKey(lease.GetName(), number))
		news.Messages, *room = append(news.Messages, decode[api.WorkflowEvent](row)), *room-len(row)
	}
	if !lease.GetCancelled() {
		news.Cancel = run.GetWorkflow().GetCancel()
	}
	if len(news.GetMessages()) == 0 && news.GetCancel() == "" {
		return nil
	}
	return news
}
