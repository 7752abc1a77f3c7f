package coordinator

import (
	"maps"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// Unfinished is what a backup shows as under way outside the cluster. The old cluster
// may have gone on with it, so the new one leaves it to the operator.
type Unfinished struct {
	// Commits are branches that may still be prepared in SQL databases.
	Commits []*wire.Audit
	// Sagas are suspended until somebody steers them.
	Sagas []string
	// Reservations had no outcome, and get neither Confirm nor Cancel.
	Reservations []*wire.SagaStart
}

// AbandonUnfinished makes the state from a backup fit for a new cluster to start from: it drops or
// suspends the work that the old cluster had under way, and returns that.
func (s *State) AbandonUnfinished() (left Unfinished) {
	if roster.Level(s.cluster.roster) == fsm.Level1 {
		s.adoptCommits()
	}
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		for audit := range values(s.byName[name].due) {
			if audit.GetCommit() {
				left.Commits = append(left.Commits, audit)
			}
		}
		// The new cluster's branches have ids of their own.
		delete(s.byName, name)
		s.resource(name)
	}
	left.Sagas = s.sagas.suspendAll()
	left.Reservations = s.tcc.machine.DropUndecided(func(attempt fsm.ID) bool { return Undecided(s.Attempt(attempt)) })
	// With no record, recovery rolls their branches on the shards back, and no name is consumed.
	// A staged attempt may have committed, which its shards will tell.
	for id, attempt := range s.open.Copy().All() {
		if attempt.GetStaged() == nil {
			s.open.Delete(id)
		}
	}
	s.openNames = newOpenNames()
	return left
}
