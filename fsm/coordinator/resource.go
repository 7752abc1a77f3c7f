package coordinator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A resource's name is bound to one database. Otherwise recovery might look in
// another, find nothing prepared there, and forget a commit.

func (s *State) bind(binding *wire.Binding) *wire.Binding {
	if s.bindings[binding.GetResource()] == nil {
		s.bindings[binding.GetResource()] = binding
		s.resource(binding.GetResource())
	}
	return s.bindings[binding.GetResource()]
}

// Bindings lists the resources by name.
func (s *State) Bindings() []*wire.Binding {
	return slices.SortedFunc(maps.Values(s.bindings), func(a, b *wire.Binding) int { return cmp.Compare(a.GetResource(), b.GetResource()) })
}

// misplaced refuses a branch that recovery would not find.
func (s *State) misplaced(attempt *wire.Attempt, ballots []*wire.Ballot) *wire.Refusal {
	for _, ballot := range ballots {
		name := ballot.GetParticipant()
		if identity := ballot.GetIdentity(); identity != "" && identity != s.bindings[name].GetIdentity() {
			return &wire.Refusal{Cause: api.Cause_wrong_resource, Reason: fmt.Sprintf(
				"the branch is in the database %s, which the cluster does not know as %s", identity, name)}
		}
		// What a former primary prepares may never reach its successor. A vote that
		// stands already has been held against each fail-over since.
		counted := findBallot(attempt, name, ballot.GetNumber()).GetVote() != wire.Ballot_NONE
		if server, primary := ballot.GetServer(), s.Primary(name).GetServer(); server != "" && server != primary && !counted {
			return &wire.Refusal{Cause: api.Cause_unavailable, Reason: fmt.Sprintf(
				"%s: the branch is on the server %s, but the nodes last found the primary to be %s; the database may be failing over",
				name, server, cmp.Or(primary, "out of reach"))}
		}
	}
	return nil
}

func (s *State) unbind(resource string) (objection string) {
	if s.bindings[resource] == nil {
		return fmt.Sprintf("the cluster knows no resource %q", resource)
	}
	for attempt := range values(s.open, s.decided, s.overdue) {
		for _, ballot := range attempt.GetBallots() {
			if ballot.GetParticipant() == resource && (Undecided(attempt) || s.owed(attempt, ballot)) {
				return fmt.Sprintf("transaction %s may still be prepared in %s; a node has to reach that database first",
					fsm.IDOf(attempt.GetId()), resource)
			}
		}
	}
	// Its last sweep stays: that is how the commits so far are known to be finished.
	delete(s.bindings, resource)
	s.resources[resource].abandon()
	return ""
}
