package coordinator

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// The rule for forgetting. An abort is forgotten when its id expires: nothing can commit under it
// any more, so "no record" means "aborted" (presumed abort). A commit is forgotten only once each
// member is finished too, or recovery would roll a committed branch back. A committed branch was
// prepared before its commit, so if a listing that began later lacks it, it is finished. That
// saves acknowledging each branch. SQL branches need more; see audit.go.

// sweep is the latest listing of one participant.
type sweep struct {
	*wire.Swept
	unfinished map[fsm.ID]bool
}

func (a *attempts) swept(report *wire.Swept) {
	if report.GetIdentity() != a.resources.bindings[report.GetParticipant()].GetIdentity() {
		return // a listing of a database that has lost the name
	}
	a.noteSweep(report)
	for id, attempt := range a.overdue.Copy().All() {
		if a.finished(attempt) {
			a.overdue.Delete(id)
		}
	}
}

func (a *attempts) noteSweep(report *wire.Swept) {
	unfinished := make(map[fsm.ID]bool, len(report.GetUnfinished()))
	for _, id := range report.GetUnfinished() {
		unfinished[fsm.IDOf(id)] = true
	}
	a.sweeps[report.GetParticipant()] = sweep{report, unfinished}
}

// LastSweep returns the report on a participant that is in force, or nil.
func (a *attempts) LastSweep(participant string) *wire.Swept { return a.sweeps[participant].Swept }

// finished reports whether every member of a commit is known to have applied it.
func (a *attempts) finished(attempt *wire.Attempt) bool {
	return !slices.ContainsFunc(attempt.GetVotes(), func(vote *wire.BranchVote) bool { return a.owed(attempt, vote) })
}

// owed reports whether a branch may still be waiting for its commit.
func (a *attempts) owed(attempt *wire.Attempt, vote *wire.BranchVote) bool {
	last := a.sweeps[vote.GetParticipant()]
	return vote.GetMember() && attempt.GetState() == wire.Attempt_COMMITTED &&
		(last.GetCommits() < attempt.GetSequence() || last.unfinished[fsm.IDOf(attempt.GetId())])
}

// unfinished lists the open attempts, and the expired commits with only the branches that are owed them.
func (a *attempts) unfinished() []*wire.Attempt {
	all := slices.DeleteFunc(slices.Collect(values(a.open)), IsNameBranch)
	for attempt := range values(a.overdue) {
		part := proto.CloneOf(attempt)
		part.Votes = slices.DeleteFunc(part.Votes, func(vote *wire.BranchVote) bool { return !a.owed(attempt, vote) })
		all = append(all, part)
	}
	return all
}

// retire takes an attempt whose id has expired, and keeps it if a participant may still ask.
func (a *attempts) retire(attempt *wire.Attempt) {
	if attempt.GetState() == wire.Attempt_COMMITTED && !a.finished(attempt) {
		a.overdue.Set(fsm.IDOf(attempt.GetId()), attempt)
	}
}
