package shard

import (
	"cmp"
	"google.golang.org/protobuf/proto"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// Runs is the shard's workflows, for reading.
func (s *State) Runs() *workflow.State { return s.runs }

// Now is the greatest cluster time that the shard has seen.
func (s *State) Now() time.Duration { return s.now }

// spareShare of the quota, as its inverse, is sagas.Env.Spare. Without a quota, only a short disk leaves no room.
const spareShare, spareBytes = 8, 256 << 20

func (s *State) env() sagas.Env {
	quota := s.limits.GetQuota()
	env := sagas.Env{Now: s.now, Room: fsm.Room(quota, s.used(), s.runs.Bytes()+s.reserved), Spare: cmp.Or(quota/spareShare, spareBytes)}
	if s.limits.GetShortOfDisk() {
		env.Room = min(env.Room, 0)
	}
	return env
}

// ChangesRuns reports whether a branch is prepared, and has a change to a run.
func (s *State) ChangesRuns(id fsm.BranchID) bool {
	return s.branches[id] != nil && len(s.branches[id].runs) > 0
}

// ListSagas is busy while the list may lack a saga that the coordinator has given up, or one from a backup may still be held.
func (s *State) ListSagas(request *api.ListSagasRequest, now time.Duration) (_ *api.ListSagasResponse, busy bool) {
	for _, b := range s.branches {
		busy = busy || len(b.runs) > 0 && b.runs[0].GetDefinition() != nil
	}
	return s.runs.ListSagas(request, max(now, s.now)), busy || s.runs.Parking()
}

// try evaluates operations that may write.
func (s *State) try(ops []*wire.Op) *trial {
	t := &trial{store: &s.data, checkable: s.data.checkable}
	for _, op := range ops {
		if op.GetKind() != wire.Op_RUN {
			t.run(op)
		} else if t.refusal = s.draft(t, op.GetRun()); t.refusal != nil {
			t.refusal.Operation = op.GetPosition()
		}
		if t.refusal != nil {
			break
		}
	}
	return t
}

func (s *State) draft(t *trial, op *wire.RunOp) *wire.Refusal {
	if s.level == 0 { // groups are raised one by one
		return &wire.Refusal{Cause: api.Cause_unavailable, Reason: "the shard is not at feature level 2 yet"}
	}
	if t.runs == nil {
		t.runs = s.runs.Draft(s.env())
	}
	return t.runs.Run(op)
}

func (t *trial) runChanges() []*wire.RunChange {
	if t.runs == nil {
		return nil
	}
	return t.runs.Changes
}

func (t *trial) runGrowth() int64 {
	if t.runs == nil {
		return 0
	}
	return t.runs.Growth
}

// claimed is nil unless a start with a claim has just committed.
func (s *State) claimed(command *wire.Execute, result *wire.Evaluation) *wire.RunAnswer {
	ops := command.GetOps()
	if len(ops) != 1 || ops[0].GetRun().GetClaim() == nil || result.GetDecision() == nil || result.GetRefusal() != nil || result.GetReplayed() {
		return nil
	}
	return &wire.RunAnswer{Claimed: s.runs.Claimed(ops[0].GetRun())}
}

func (s *State) commitRuns(b *branch) {
	for _, change := range b.runs {
		s.runs.Commit(proto.CloneOf(change), b.id.Attempt.String(), s.now) // a snapshot may still be reading the branch
	}
}

// parkRuns is for a state from a backup.
func (s *State) parkRuns() {
	s.runs.ParkAll()
	for _, b := range s.sortedBranches() {
		parked := *b
		parked.runs = nil
		for _, change := range b.runs {
			parked.runs = append(parked.runs, workflow.Parked(change))
		}
		s.unstage(b)
		s.stage(&parked)
	}
}
