package txnmgr

import (
	"context"
	"maps"
	"slices"

	"github.com/decree/decree/internal/fsm"
	"github.com/decree/decree/internal/fsm/coordinator"
	"github.com/decree/decree/internal/rm"
	"github.com/decree/decree/internal/wire"
)

// auditBatch keeps the entry that reports a batch small.
const auditBatch = 4096

// audit finds branches that somebody finished by hand against their outcome.
// due is what the log expected before the listing; it knows only branches that
// voted. The others are known here, if they were ever listed.
func (s *sweeper) audit(ctx context.Context, due map[fsm.BranchID]*wire.Audit, listed []rm.Branch) error {
	auditor, able := s.participant.(rm.Auditor)
	if !able {
		return nil
	}
	gone := maps.Clone(s.xids)
	for _, branch := range listed {
		delete(due, branch.ID)
		delete(gone, branch.ID)
		if branch.XID != 0 {
			s.xids[branch.ID] = branch.XID
		}
	}
	logged := len(due)
	if err := s.resolve(ctx, slices.Collect(maps.Keys(gone))); err != nil {
		return err
	}
	s.state.View(func(state coordinator.Machine) {
		for id, xid := range gone {
			attempt := state.Attempt(id.Attempt)
			verdict := coordinator.VerdictOn(attempt, s.participant.Name(), id.Number)
			if verdict == coordinator.Wait {
				delete(gone, id)
			} else if due[id] == nil && attempt.GetState() != wire.Attempt_FORGOTTEN {
				due[id] = &wire.Audit{Resource: s.participant.Name(), Branch: id.Wire(), Xid: xid,
					Commit: verdict == coordinator.Commit, Name: attempt.GetName()}
			}
		}
	})
	for batch := range slices.Chunk(slices.Collect(maps.Values(due)), auditBatch) {
		heuristics, err := auditor.Audit(ctx, batch)
		if err == nil && logged+len(heuristics) > 0 {
			_, err = s.log.Propose(ctx, &wire.Command{Kind: &wire.Command_Audited{Audited: &wire.Audited{Agreed: batch, Heuristics: heuristics}}})
		}
		if err != nil {
			return err
		}
		for _, each := range heuristics {
			s.logger.Error("a branch was finished by hand against its outcome; see decree txns", "resource", each.GetResource(),
				"transaction", fsm.IDOf(each.GetBranch().GetAttempt()), "name", each.GetName(), "should_commit", each.GetCommit())
		}
	}
	maps.DeleteFunc(s.xids, func(id fsm.BranchID, _ uint64) bool { return gone[id] != 0 })
	return nil
}
