package coordinator

import (
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Verdict is what a prepared branch has to do.
type Verdict int

// The verdicts.
const (
	Wait Verdict = iota
	Commit
	RollBack
	// Hold is for a branch whose outcome is not known any more. An operator decides it.
	Hold
)

// VerdictOn tells a prepared branch its fate, from its attempt's record. That a
// record is gone does not settle it for a SQL branch; only [State.Verdict] can.
func VerdictOn(attempt *wire.Attempt, participant string, number uint64) Verdict {
	switch attempt.GetState() {
	case wire.Attempt_COMMITTED:
		if findVote(attempt, participant, number).GetMember() {
			return Commit
		}
		return RollBack
	case wire.Attempt_ABORTED:
		return RollBack
	default:
		return Wait
	}
}

// Verdict tells a prepared branch its fate. A SQL branch must have been listed on its resource's Primary.
func (s *State) Verdict(participant string, branch fsm.BranchID) Verdict {
	if attempt := s.Attempt(branch.Attempt); attempt.GetState() != wire.Attempt_FORGOTTEN {
		return VerdictOn(attempt, participant, branch.Number)
	}
	if r := s.byName[participant]; r != nil {
		return r.verdict(branch)
	}
	return RollBack
}
