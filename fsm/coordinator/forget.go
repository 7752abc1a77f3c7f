package coordinator

import (
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/fsm"
)

// sweep is the latest listing of one participant. A committed branch was
// prepared before its commit, so if a listing that began later lacks it, it is
// finished. That saves acknowledging each branch.
type sweep struct {
	*wire.Swept
	unfinished map[fsm.ID]bool
}

func (s *State) swept(report *wire.Swept) {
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
	id := fsm.IDOf(attempt.GetId())
	for _, ballot := range attempt.GetBallots() {
		last := s.sweeps[ballot.GetParticipant()]
		if ballot.GetMember() && (last.GetCommits() < attempt.GetSequence() || last.unfinished[id]) {
			return false
		}
	}
	return true
}

// retire takes an attempt whose id has expired, and keeps it if a participant may still ask.
func (s *State) retire(attempt *wire.Attempt) {
	if attempt.GetState() == wire.Attempt_COMMITTED && !s.finished(attempt) {
		s.overdue.Set(fsm.IDOf(attempt.GetId()), attempt)
	}
}
