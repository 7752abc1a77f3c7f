package workflow

import (
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// These bound each generation of recent runs.
const (
	recentRuns  = 512
	recentBytes = 256 << 10
)

// stored is a run, which may be nil, with the length of its row.
type stored struct {
	run   *wire.Run
	bytes int
}

// recent has the runs that changed last, decoded, since those change again soon. It is no part of the replicated state.
// Only changes fill it, so readers may run together.
type recent struct {
	newer, older map[string]stored
	bytes        int // that have gone into the newer
}

func (r *recent) get(name string) (found stored, ok bool) {
	if found, ok = r.newer[name]; !ok {
		found, ok = r.older[name]
	}
	return found, ok
}

func (r *recent) put(name string, run stored) {
	if r.bytes += run.bytes; r.newer == nil || len(r.newer) == recentRuns || r.bytes > recentBytes {
		if r.newer, r.older, r.bytes = r.older, r.newer, run.bytes; r.newer == nil {
			r.newer = map[string]stored{}
		}
		clear(r.newer)
	}
	r.newer[name] = run
}

// copyOf returns a run, which may be nil, whose own fields and whose Workflow's can be set. It is far quicker than proto.Clone.
func copyOf(r *wire.Run) *wire.Run {
	if r == nil {
		return nil
	}
	return &wire.Run{Workflow: copyOfWorkflow(r.Workflow), Phase: r.Phase, Serial: r.Serial, Digest: r.Digest, History: r.History, Records: r.Records,
		HistoryBytes: r.HistoryBytes, Accepted: r.Accepted, Received: r.Received, InboxBytes: r.InboxBytes, Compensating: r.Compensating,
		CancelAccepted: r.CancelAccepted, CancelOffered: r.CancelOffered, Build: r.Build, Mismatched: slices.Clip(r.Mismatched), Lapses: r.Lapses,
		Transaction: r.Transaction, Ended: r.Ended, Passed: slices.Clip(r.Passed), Asked: r.Asked, CancelDue: r.CancelDue, Resolved: r.Resolved,
		MessageMs: r.MessageMs, Saga: r.Saga, DefinitionBytes: r.DefinitionBytes}
}

func copyOfWorkflow(w *api.Workflow) *api.Workflow {
	return &api.Workflow{Name: w.Name, Type: w.Type, Id: w.Id, State: w.State, Step: w.Step, AwaitedSignal: w.AwaitedSignal, Error: w.Error,
		Reason: w.Reason, Result: w.Result, Status: w.Status, Labels: w.Labels, StartedMs: w.StartedMs, EndedMs: w.EndedMs, WakeMs: w.WakeMs,
		Worker: w.Worker, Queued: w.Queued, CannotCancel: w.CannotCancel, Cancel: w.Cancel, Generation: w.Generation, Events: w.Events,
		Parent: w.Parent, Replayed: w.Replayed, Key: w.Key, AwaitedTurn: w.AwaitedTurn, Trace: w.Trace}
}
