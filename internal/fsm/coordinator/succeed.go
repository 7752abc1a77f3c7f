package coordinator

import (
	"slices"

	"github.com/decree/decree/internal/fsm"
	"github.com/decree/decree/internal/wire"
)

// Legacy is what a backup shows as under way outside the cluster. The old cluster
// may have gone on with it, so the new one leaves it to the operator.
type Legacy struct {
	// Commits may have branches that are still prepared in SQL databases.
	Commits []*wire.Attempt
	// Sagas are held until somebody steers them.
	Sagas []string
	// Reservations had no outcome, and get neither Confirm nor Cancel.
	Reservations []*wire.SagaStart
}

// Succeed makes the state from a backup fit for a new cluster to start from.
func (s *State) Succeed() (legacy Legacy) {
	for attempt := range values(s.decided, s.overdue) {
		part := s.unfinishedPart(attempt)
		part.Ballots = slices.DeleteFunc(part.Ballots, func(b *wire.Ballot) bool { return s.bindings[b.GetParticipant()] == nil })
		if len(part.GetBallots()) > 0 {
			legacy.Commits = append(legacy.Commits, part)
		}
	}
	legacy.Sagas, legacy.Reservations = s.sagas.Succeed(func(attempt fsm.ID) bool { return Undecided(s.Attempt(attempt)) })
	// With no record, recovery rolls their branches on the shards back, and no name is used up.
	s.open = fsm.NewMemory[fsm.ID, *wire.Attempt]()
	s.audits = audits{}
	return legacy
}
