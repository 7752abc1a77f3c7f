package coordinator

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// MaxBranches bounds an attempt's record, which each vote copies.
const MaxBranches = 1024

// applyVote counts votes only while their attempt is undecided, so an outcome never changes.
func (a *attempts) applyVote(command *wire.Vote) *wire.CoordinatorAnswer {
	id, request := fsm.IDOf(command.GetAttempt()), command.GetRequest()
	attempt := a.Attempt(id)
	late := !Undecided(attempt)
	if request == nil && command.GetClose() && !late {
		request = a.nameOf(attempt, command.GetVotes())
	}
	if a.barred(id, request) {
		// An attempt that cannot be made again waits, and its sender looks for the name.
		if !late && request.GetId() != nil && fsm.IDOf(request.GetId()) != id && attempt.GetStaged() == nil {
			attempt = a.seal(editable(attempt), deferred)
		}
		return &wire.CoordinatorAnswer{Attempts: []*wire.Attempt{attempt}, Late: late, Deferred: true}
	}
	switch staged := attempt.GetStaged(); {
	case late:
	case staged != nil && (request.GetId() == nil || fsm.IDOf(request.GetId()) != fsm.IDOf(staged.GetId())):
		// Only its driver knows that nobody has been told of a commit.
	case command.GetSaga() != nil || len(command.GetMovedSagas()) > 0:
		attempt = a.voteOnSagas(editable(attempt), command)
	default:
		attempt = a.vote(editable(attempt), command)
	}
	request = command.GetRequest()
	decision := a.requests.decision(id, request)
	if (late || attempt.GetSupersededBy() != nil) && !request.GetNameElsewhere() {
		decision = a.requests.names.withReply(request.GetName(), decision)
	}
	return &wire.CoordinatorAnswer{Attempts: []*wire.Attempt{attempt}, Late: late, Decision: decision}
}

// nameOf is the request of an attempt that had its name, if any, at Begin. The votes are about to be counted.
func (a *attempts) nameOf(attempt *wire.Attempt, votes []*wire.BranchVote) *wire.Request {
	holdsName := func(vote *wire.BranchVote) bool {
		number, decides := layout.DeciderNumber(vote.GetParticipant())
		return decides && number != 0 && vote.GetMember()
	}
	named := attempt.GetName() != ""
	return &wire.Request{Name: attempt.GetName(), NameElsewhere: named && (slices.ContainsFunc(attempt.GetVotes(), holdsName) || !attempt.GetClosed() && slices.ContainsFunc(votes, holdsName))}
}

// vote applies the commit rule: every member of the closed set has voted, and no branch has refused.
func (a *attempts) vote(attempt *wire.Attempt, command *wire.Vote) *wire.Attempt {
	if attempt.GetState() == wire.Attempt_ABSENT && command.GetRequest() == nil {
		return a.conclude(attempt, nil, &wire.Refusal{Cause: api.Cause_no_record, Reason: "no such transaction has begun"})
	}
	if len(command.GetVotes()) > MaxBranches {
		return a.conclude(attempt, command.GetRequest(), tooManyBranches())
	}
	misplaced := a.resources.misplaced(attempt, command.GetVotes())
	switch refused := count(attempt, command); {
	case misplaced != nil:
		return a.conclude(withoutXids(attempt), command.GetRequest(), misplaced)
	case refused:
		return a.conclude(attempt, command.GetRequest(), command.GetRefusal())
	case len(attempt.GetVotes()) > MaxBranches:
		return a.conclude(attempt, command.GetRequest(), tooManyBranches())
	case attempt.GetClosed() && !slices.ContainsFunc(attempt.GetVotes(), awaited):
		return a.conclude(attempt, command.GetRequest(), nil)
	case command.GetRequest() != nil:
		// Its request is not stored, so no later entry could decide it safely.
		return a.conclude(attempt, command.GetRequest(), &wire.Refusal{
			Cause: api.Cause_abandoned, Reason: "the driver did not bring every vote"})
	}
	a.open.Set(fsm.IDOf(attempt.GetId()), attempt)
	return attempt
}

// conclude is the commit point: once the entry that gets here is committed in Raft, the outcome
// survives any minority. The attempt commits unless there is a refusal, or its request is decided
// or dead. The request's outcome is recorded in the same entry, or two attempts could both commit.
func (a *attempts) conclude(attempt *wire.Attempt, request *wire.Request, refusal *wire.Refusal) *wire.Attempt {
	id := fsm.IDOf(attempt.GetId())
	if request == nil {
		request = a.nameOf(attempt, nil)
	}
	if a.barred(id, request) {
		request, refusal = &wire.Request{Name: request.GetName(), NameElsewhere: true}, cmp.Or(refusal, deferred)
	}
	attempt.NameElsewhere = request.GetNameElsewhere() && request.GetName() != ""
	if obstacle := a.obstacle(attempt, request); obstacle != nil {
		refusal = obstacle
	} else if refusal == nil || EndsRequest(refusal.GetCause()) {
		if refusal == nil {
			attempt.Timestamp = a.timestamps.assign(attempt)
		}
		a.requests.record(id, request, &wire.Decision{Attempt: attempt.GetId(), Refusal: refusal, Timestamp: attempt.GetTimestamp()})
	}
	a.resources.planAudits(a.seal(attempt, refusal), request.GetName())
	a.supersede(request)
	a.requests.noteFailure(request.GetName(), attempt)
	return attempt
}

// obstacle is why an editable attempt cannot decide its request, or nil.
func (a *attempts) obstacle(attempt *wire.Attempt, request *wire.Request) *wire.Refusal {
	switch earlier := a.requests.decision(fsm.IDOf(attempt.GetId()), request); {
	case earlier != nil:
		attempt.SupersededBy = earlier
		return superseded
	case request.GetId() != nil && fsm.IDOf(request.GetId()).Expired(a.now):
		return &wire.Refusal{Cause: api.Cause_timed_out, Reason: "the request has expired"}
	case request.GetName() != "" && attempt.GetName() == "" && !request.GetNameElsewhere() && !request.GetFrees() && !a.roomForName():
		// An open attempt had its room granted at Begin.
		return a.fullRefusal()
	default:
		return nil
	}
}

var superseded = &wire.Refusal{Cause: api.Cause_cancelled, Reason: "another attempt decided the request"}

// seal stores an attempt's outcome.
func (a *attempts) seal(attempt *wire.Attempt, refusal *wire.Refusal) *wire.Attempt {
	attempt.State, attempt.Refusal = wire.Attempt_ABORTED, refusal
	if refusal == nil {
		a.commits++
		attempt.State, attempt.Sequence = wire.Attempt_COMMITTED, a.commits
	}
	id := fsm.IDOf(attempt.GetId())
	a.open.Delete(id)
	a.openNames.remove(attempt)
	a.claims.remove(attempt)
	// A staged attempt can outlive its id. Its record goes where a restore from a snapshot would put it.
	if attempt.Staged = nil; id.Expired(a.now) {
		a.retire(attempt)
	} else {
		a.decided.Set(id, attempt)
	}
	return attempt
}

// count records the votes and the set, where none stands yet: a value that Paxos has chosen never
// changes, whatever a resend or another driver brings. It reports whether it recorded a refusal.
func count(attempt *wire.Attempt, command *wire.Vote) (refused bool) {
	closing := command.GetClose() && !attempt.GetClosed()
	attempt.Closed = attempt.GetClosed() || closing
	for _, cast := range command.GetVotes() {
		vote := findVote(attempt, cast.GetParticipant(), cast.GetNumber())
		if vote == nil {
			vote = &wire.BranchVote{Participant: cast.GetParticipant(), Number: cast.GetNumber()}
			attempt.Votes = append(attempt.Votes, vote)
		}
		vote.Member = vote.GetMember() || closing && cast.GetMember()
		if vote.GetValue() == wire.BranchVote_NONE {
			vote.Value, vote.Xid, vote.Position, vote.Proposal = cast.GetValue(), cast.GetXid(), cast.GetPosition(), cast.GetProposal()
			refused = refused || cast.GetValue() == wire.BranchVote_REFUSED
		}
	}
	return refused
}

func awaited(vote *wire.BranchVote) bool {
	return vote.GetMember() && vote.GetValue() == wire.BranchVote_NONE
}

func tooManyBranches() *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_too_large, Reason: fmt.Sprintf(
		"the transaction has more than the limit of %d branches", MaxBranches)}
}

func findVote(attempt *wire.Attempt, participant string, number uint64) *wire.BranchVote {
	for _, vote := range attempt.GetVotes() {
		if vote.GetNumber() == number && vote.GetParticipant() == participant {
			return vote
		}
	}
	return nil
}

func checkVotes(command *wire.Vote) error {
	for _, vote := range command.GetVotes() {
		value := vote.GetValue()
		if value < wire.BranchVote_NONE || value > wire.BranchVote_REFUSED || value == wire.BranchVote_REFUSED && command.GetRefusal() == nil {
			return fmt.Errorf("vote %d is %w", value, fsm.ErrUnreadable)
		}
	}
	return nil
}
