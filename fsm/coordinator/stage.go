package coordinator

import (
	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A staged attempt has its set of branches in this log, and their votes in the shards' own. Once all of those
// are yes it has committed, and its driver may have said so, though no entry here shows it yet. So:
//
//   - Everything that could refuse it here is checked by Stage, and nothing afterwards.
//   - It claims its request and its name. No other attempt decides either until it has ended.
//   - It ends by Conclude, which brings every member's yes or one's fence, or by its own driver's votes.
//     No time-out, lease, operator or restore ends it.
//
// The branch of a name is a staged attempt with no members. It ends as the coordinator says.

// claims finds the staged attempts by what they have claimed. It is derived from the open ones.
type claims struct {
	names    map[string]fsm.ID
	requests map[fsm.ID]fsm.ID
}

func newClaims() claims { return claims{map[string]fsm.ID{}, map[fsm.ID]fsm.ID{}} }

func (c claims) add(attempt *wire.Attempt) {
	if request := attempt.GetStaged(); request.GetName() != "" {
		c.names[request.GetName()] = fsm.IDOf(attempt.GetId())
	} else if request != nil {
		c.requests[fsm.IDOf(request.GetId())] = fsm.IDOf(attempt.GetId())
	}
}

func (c claims) remove(attempt *wire.Attempt) {
	if request := attempt.GetStaged(); request != nil {
		delete(c.names, request.GetName())
		delete(c.requests, fsm.IDOf(request.GetId()))
	}
}

// barred reports whether an attempt may not decide a request here just now. The request may be nil.
func (a *attempts) barred(attempt fsm.ID, request *wire.Request) bool {
	if request == nil || request.GetNameElsewhere() {
		return false
	}
	claimant, claimed := a.claims.names[request.GetName()]
	if request.GetName() == "" && request.GetId() != nil {
		claimant, claimed = a.claims.requests[fsm.IDOf(request.GetId())]
	}
	if claimed {
		return claimant != attempt // its own claim keeps the slot here, frozen or not
	}
	if a.slots.Holding == nil {
		return false
	}
	place := placeOf(attempt, request)
	return place != 0 && !a.slots.Serves(place)
}

var deferred = &wire.Refusal{Cause: api.Cause_conflict, Reason: "another send of the request is under way, or its slot is in motion"}

func (a *attempts) stage(command *wire.Stage) *wire.CoordinatorAnswer {
	id, request := fsm.IDOf(command.GetAttempt()), command.GetRequest()
	attempt := a.Attempt(id)
	if a.barred(id, request) {
		return &wire.CoordinatorAnswer{Attempts: []*wire.Attempt{attempt}, Deferred: true}
	}
	// Open attempts under the name must have ended by the time that its outcome is told, which takes two rounds.
	if Undecided(attempt) && attempt.GetStaged() == nil && len(a.openNames.under(request.GetName())) == 0 {
		attempt = editable(attempt)
		if refusal := a.obstacle(attempt, request); refusal != nil {
			a.requests.noteFailure(request.GetName(), a.seal(attempt, refusal))
		} else {
			attempt.State, attempt.Closed, attempt.Staged, attempt.Age = wire.Attempt_OPEN, true, request, command.GetAge()
			for _, member := range command.GetMembers() {
				attempt.Votes = append(attempt.Votes, &wire.BranchVote{Participant: member, Member: true})
			}
			a.open.Set(id, attempt)
			a.claims.add(attempt)
			return &wire.CoordinatorAnswer{Attempts: []*wire.Attempt{attempt}}
		}
	}
	return &wire.CoordinatorAnswer{Attempts: []*wire.Attempt{attempt}, Decision: a.requests.names.withReply(request.GetName(), a.requests.decision(id, request))}
}

func (a *attempts) concludeStaged(outcome *wire.Conclude_Outcome) *wire.Attempt {
	id := fsm.IDOf(outcome.GetAttempt())
	attempt := a.Attempt(id)
	request := attempt.GetStaged()
	if request == nil {
		return attempt
	}
	attempt = editable(attempt)
	if outcome.GetRefusal() == nil {
		for _, vote := range attempt.GetVotes() {
			vote.Value = wire.BranchVote_PREPARED
		}
		attempt.Timestamp = outcome.GetTimestamp()
		a.requests.record(id, request, &wire.Decision{Attempt: attempt.GetId(), Timestamp: attempt.GetTimestamp()})
	}
	a.seal(attempt, outcome.GetRefusal())
	a.supersede(request)
	a.requests.noteFailure(request.GetName(), attempt)
	return attempt
}

// IsNameBranch reports whether an attempt's record only holds a name for the coordinator.
func IsNameBranch(attempt *wire.Attempt) bool {
	return attempt.GetStaged() != nil && len(attempt.GetVotes()) == 0
}

// staged lists the attempts that are staged: the branches of names, or else the others.
func (a *attempts) staged(nameBranches bool) (all []*wire.Attempt) {
	for attempt := range values(a.open) {
		if attempt.GetStaged() != nil && IsNameBranch(attempt) == nameBranches {
			all = append(all, attempt)
		}
	}
	return all
}
