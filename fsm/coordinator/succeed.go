package coordinator

import (
	"maps"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// Legacy is what a backup shows as under way outside the cluster. The old cluster
// may have gone on with it, so the new one leaves it to the operator.
type Legacy struct {
	// Commits are branches that may still be prepared in SQL databases.
	Commits []*wire.Audit
	// Sagas are held until somebody steers them.
	Sagas []string
	// Reservations had no outcome, and get neither Confirm nor Cancel.
	Reservations []*wire.SagaStart
}

// Succeed makes the state from a backup fit for a new cluster to start from.
func (s *State) Succeed() (legacy Legacy) {
	if roster.Level(s.roster) == fsm.Level1 {
		s.adoptCommits()
	}
	for _, name := range slices.Sorted(maps.Keys(s.resources)) {
		for audit := range values(s.resources[name].due) {
			if audit.GetCommit() {
				legacy.Commits = append(legacy.Commits, audit)
			}
		}
		// The new cluster's branches have ids of their own.
		delete(s.resources, name)
		s.resource(name)
	}
	legacy.Sagas, legacy.Reservations = s.sagas.Succeed(func(attempt fsm.ID) bool { return Undecided(s.Attempt(attempt)) })
	// With no record, recovery rolls their branches on the shards back, and no name is used up.
	s.open, s.openNames = fsm.NewMemory[fsm.ID, *wire.Attempt](), newOpenNames()
	return legacy
}
