package workflow

import (
	"cmp"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
)

// Summarize has all of a type but what only a leader knows.
func (s *State) Summarize(kind string, nowMs int64) *api.WorkflowSummary_Type {
	totals := s.types[kind]
	summary := &api.WorkflowSummary_Type{Type: kind, Counts: map[string]uint64{}, Queued: totals.GetReady(), AwaitingTurn: totals.GetWaiting(),
		Completed: totals.GetCompleted(), Compensated: totals.GetCompensated()}
	for state, count := range totals.GetStates() {
		name, prefix := api.WorkflowStates[state], statePrefix(state, kind)
		if summary.Counts[name] = count; count == 0 || name == api.SagaCompleted || name == api.SagaCompensated {
			continue
		}
		for key := range s.rows.Ascend(prefix, fsm.After(prefix)) {
			started, _ := splitNumber(key[len(prefix):])
			summary.OldestMs = max(summary.GetOldestMs(), uint64(max(0, nowMs-started)))
			break
		}
	}
	return summary
}

// MergeSummaries puts the shards' together, and takes them over.
func MergeSummaries(parts []*api.WorkflowSummary) *api.WorkflowSummary {
	all, types, workers := &api.WorkflowSummary{}, map[string]*api.WorkflowSummary_Type{}, map[string]*api.WorkflowSummary_Worker{}
	for _, part := range parts {
		for _, each := range part.GetTypes() {
			sum := types[each.GetType()]
			if sum == nil {
				sum = &api.WorkflowSummary_Type{Type: each.GetType(), Counts: map[string]uint64{}}
				types[each.GetType()], all.Types = sum, append(all.Types, sum)
			}
			for _, state := range api.WorkflowStates {
				sum.Counts[state] += each.GetCounts()[state]
			}
			sum.Queued, sum.AwaitingTurn = sum.GetQueued()+each.GetQueued(), sum.GetAwaitingTurn()+each.GetAwaitingTurn()
			sum.Completed, sum.Compensated = sum.GetCompleted()+each.GetCompleted(), sum.GetCompensated()+each.GetCompensated()
			sum.StalledMs, sum.OldestMs = max(sum.GetStalledMs(), each.GetStalledMs()), max(sum.GetOldestMs(), each.GetOldestMs())
			sum.Workers = max(sum.GetWorkers(), each.GetWorkers()) // each polls every shard
		}
		for _, each := range part.GetWorkers() {
			if sum := workers[each.GetName()]; sum != nil {
				sum.Runs += each.GetRuns()
			} else {
				workers[each.GetName()], all.Workers = each, append(all.Workers, each)
			}
		}
	}
	slices.SortFunc(all.Types, func(a, b *api.WorkflowSummary_Type) int { return cmp.Compare(a.GetType(), b.GetType()) })
	slices.SortFunc(all.Workers, func(a, b *api.WorkflowSummary_Worker) int { return cmp.Compare(a.GetName(), b.GetName()) })
	all.Workers = all.Workers[:min(len(all.Workers), api.MaxListedWorkers)]
	return all
}
