package level1

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// sweep is the latest listing of one participant. A committed branch was
// prepared before its commit, so if a listing that began later lacks it, it is
// finished. That saves acknowledging each branch.
type sweep struct {
	*wire.Swept
	unfinished map[fsm.ID]bool
}

func (s *State) swept(report *wire.Swept) {
	if report.GetIdentity() != s.bindings[report.GetParticipant()].GetIdentity() {
		return // a listing of a database that has lost the name
	}
	s.noteSweep(report)
	for id, attempt := range s.overdue.Copy().All() {
		if s.finished(attempt) {
			s.overdue.Delete(id)
		}
	}
}

func (s *State) noteSweep(report *wire.Swept) {
	unfinished := make(map[fsm.ID]bool, len(report.GetUnfinished()))
	for _, id := range report.GetUnfinished() {
		unfinished[fsm.IDOf(id)] = true
	}
	s.sweeps[report.GetParticipant()] = sweep{report, unfinished}
}

// LastSweep returns the report on a participant that is in force, or nil.
func (s *State) LastSweep(participant string) *wire.Swept { return s.sweeps[participant].Swept }

// finished reports whether every member of a commit is known to have applied it.
func (s *State) finished(attempt *wire.Attempt) bool {
	return !slices.ContainsFunc(attempt.GetVotes(), func(vote *wire.BranchVote) bool { return s.owed(attempt, vote) })
}

// owed reports whether a branch may still be waiting for its commit.
func (s *State) owed(attempt *wire.Attempt, vote *wire.BranchVote) bool {
	last := s.sweeps[vote.GetParticipant()]
	return vote.GetMember() && attempt.GetState() == wire.Attempt_COMMITTED &&
		(last.GetCommits() < attempt.GetSequence() || last.unfinished[fsm.IDOf(attempt.GetId())])
}

// unfinishedPart is a commit's record with only the branches that are owed it.
func (s *State) unfinishedPart(attempt *wire.Attempt) *wire.Attempt {
	part := proto.CloneOf(attempt)
	part.Votes = slices.DeleteFunc(part.Votes, func(vote *wire.BranchVote) bool { return !s.owed(attempt, vote) })
	return part
}

// retire takes an attempt whose id has expired, and keeps it if a participant may still ask.
func (s *State) retire(attempt *wire.Attempt) {
	if attempt.GetState() == wire.Attempt_COMMITTED && !s.finished(attempt) {
		s.overdue.Set(fsm.IDOf(attempt.GetId()), attempt)
	}
}
