package coordinator

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// MaxBranches bounds an attempt's record, which each vote copies.
const MaxBranches = 1024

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
		if findBallot(attempt, participant, number).GetMember() {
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
	if r := s.resources[participant]; r != nil {
		return r.verdict(branch)
	}
	return RollBack
}

func findBallot(attempt *wire.Attempt, participant string, number uint64) *wire.Ballot {
	for _, ballot := range attempt.GetBallots() {
		if ballot.GetNumber() == number && ballot.GetParticipant() == participant {
			return ballot
		}
	}
	return nil
}

// Undecided reports whether the attempt can still commit.
func Undecided(attempt *wire.Attempt) bool {
	return attempt.GetState() == wire.Attempt_ABSENT || attempt.GetState() == wire.Attempt_OPEN
}

func (s *State) begin(command *wire.Begin) *wire.Attempt {
	attempt := s.Attempt(fsm.IDOf(command.GetAttempt()))
	if attempt.GetState() != wire.Attempt_ABSENT {
		return s.renew(attempt)
	}
	attempt.State, attempt.Name, attempt.Age = wire.Attempt_OPEN, command.GetName(), command.GetAge()
	attempt.Deadline = min(int64(s.now)+command.GetTimeout(), attempt.GetId().GetExpires())
	attempt.Lease, attempt.LeaseEnds = command.GetLease(), int64(s.now)+command.GetLease()
	if earlier := s.names.get(command.GetName()); earlier != nil {
		attempt.SupersededBy = earlier.GetDecision()
		return s.seal(attempt, superseded)
	}
	if s.full() {
		return s.seal(attempt, s.fullRefusal())
	}
	s.open.Set(fsm.IDOf(attempt.GetId()), attempt)
	s.openNames.add(attempt)
	return attempt
}

func (s *State) renew(attempt *wire.Attempt) *wire.Attempt {
	if attempt.GetState() == wire.Attempt_OPEN {
		attempt = proto.CloneOf(attempt)
		attempt.LeaseEnds = int64(s.now) + attempt.GetLease()
		s.open.Set(fsm.IDOf(attempt.GetId()), attempt)
	}
	return attempt
}

// editable returns an undecided attempt's record in a form that may be changed.
func editable(attempt *wire.Attempt) *wire.Attempt {
	if attempt.GetState() == wire.Attempt_ABSENT {
		return attempt
	}
	return proto.CloneOf(attempt)
}

func checkVotes(command *wire.Vote) error {
	for _, ballot := range command.GetBallots() {
		vote := ballot.GetVote()
		if vote < wire.Ballot_NONE || vote > wire.Ballot_REFUSED || vote == wire.Ballot_REFUSED && command.GetRefusal() == nil {
			return fmt.Errorf("vote %d is %w", vote, fsm.ErrUnreadable)
		}
	}
	return nil
}

func (s *State) vote(attempt *wire.Attempt, command *wire.Vote) *wire.Attempt {
	if attempt.GetState() == wire.Attempt_ABSENT && command.GetRequest() == nil {
		return s.conclude(attempt, nil, &wire.Refusal{Cause: api.Cause_no_record, Reason: "no such transaction has begun"})
	}
	if len(command.GetBallots()) > MaxBranches {
		return s.conclude(attempt, command.GetRequest(), tooManyBranches())
	}
	misplaced := s.misplaced(attempt, command.GetBallots())
	switch refused := count(attempt, command); {
	case misplaced != nil:
		return s.conclude(withoutXids(attempt), command.GetRequest(), misplaced)
	case refused:
		return s.conclude(attempt, command.GetRequest(), command.GetRefusal())
	case len(attempt.GetBallots()) > MaxBranches:
		return s.conclude(attempt, command.GetRequest(), tooManyBranches())
	case attempt.GetClosed() && !slices.ContainsFunc(attempt.GetBallots(), awaited):
		return s.conclude(attempt, command.GetRequest(), nil)
	case command.GetRequest() != nil:
		// Its request is not stored, so no later entry could decide it safely.
		return s.conclude(attempt, command.GetRequest(), &wire.Refusal{
			Cause: api.Cause_abandoned, Reason: "the driver did not bring every vote"})
	}
	s.open.Set(fsm.IDOf(attempt.GetId()), attempt)
	return attempt
}

// count records the votes and the set, where none stands yet. It reports
// whether it recorded a refusal.
func count(attempt *wire.Attempt, command *wire.Vote) (refused bool) {
	closing := command.GetClose() && !attempt.GetClosed()
	attempt.Closed = attempt.GetClosed() || closing
	for _, cast := range command.GetBallots() {
		ballot := findBallot(attempt, cast.GetParticipant(), cast.GetNumber())
		if ballot == nil {
			ballot = &wire.Ballot{Participant: cast.GetParticipant(), Number: cast.GetNumber()}
			attempt.Ballots = append(attempt.Ballots, ballot)
		}
		ballot.Member = ballot.GetMember() || closing && cast.GetMember()
		if ballot.GetVote() == wire.Ballot_NONE {
			ballot.Vote, ballot.Xid, ballot.Position = cast.GetVote(), cast.GetXid(), cast.GetPosition()
			refused = refused || cast.GetVote() == wire.Ballot_REFUSED
		}
	}
	return refused
}

func awaited(ballot *wire.Ballot) bool {
	return ballot.GetMember() && ballot.GetVote() == wire.Ballot_NONE
}

func tooManyBranches() *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_too_large, Reason: fmt.Sprintf(
		"the transaction has more than the limit of %d branches", MaxBranches)}
}

func (s *State) abort(command *wire.Abort) *wire.Attempt {
	refusal := command.GetRefusal()
	if refusal == nil {
		refusal = &wire.Refusal{Cause: api.Cause_cancelled, Reason: "the caller aborted the transaction"}
	}
	attempt := s.Attempt(fsm.IDOf(command.GetAttempt()))
	if Undecided(attempt) {
		attempt = s.conclude(editable(attempt), command.GetRequest(), refusal)
	}
	if request := command.GetRequest(); request != nil && s.decision(request) == nil {
		s.record(request, &wire.Decision{Attempt: command.GetAttempt(), Refusal: refusal})
	}
	s.supersede(command.GetRequest().GetName())
	return attempt
}

// resolve is recovery's one move. An open attempt is left to its lease and its time-out.
func (s *State) resolve(id fsm.ID) *wire.Attempt {
	attempt := s.Attempt(id)
	if attempt.GetState() != wire.Attempt_ABSENT {
		return attempt
	}
	return s.conclude(attempt, nil, &wire.Refusal{Cause: api.Cause_abandoned, Reason: "its driver went silent"})
}

func (s *State) abortLapsed() {
	for _, attempt := range s.open.Copy().All() {
		switch {
		case s.now >= time.Duration(attempt.GetDeadline()):
			s.conclude(editable(attempt), nil, &wire.Refusal{
				Cause: api.Cause_timed_out, Reason: "the transaction was still open at its time-out"})
		case attempt.GetLease() > 0 && s.now >= time.Duration(attempt.GetLeaseEnds()):
			s.conclude(editable(attempt), nil, &wire.Refusal{
				Cause: api.Cause_abandoned, Reason: "its owner stopped renewing the lease"})
		}
	}
}

// conclude decides an attempt: it commits unless there is a refusal, or its
// request is decided or dead. This is the commit point.
func (s *State) conclude(attempt *wire.Attempt, request *wire.Request, refusal *wire.Refusal) *wire.Attempt {
	if request == nil {
		request = &wire.Request{Name: attempt.GetName()}
	}
	switch earlier := s.decision(request); {
	case earlier != nil:
		attempt.SupersededBy, refusal = earlier, superseded
	case request.GetId() != nil && fsm.IDOf(request.GetId()).Expired(s.now):
		refusal = &wire.Refusal{Cause: api.Cause_timed_out, Reason: "the request has expired"}
	case request.GetName() != "" && attempt.GetName() == "" && s.full():
		// An open attempt had its room granted at Begin.
		refusal = s.fullRefusal()
	case refusal == nil || EndsRequest(refusal.GetCause()):
		s.record(request, &wire.Decision{Attempt: attempt.GetId(), Refusal: refusal})
	}
	s.planAudits(s.seal(attempt, refusal), request.GetName())
	s.supersede(request.GetName())
	s.noteFailure(request.GetName(), attempt)
	return attempt
}

var superseded = &wire.Refusal{Cause: api.Cause_cancelled, Reason: "another attempt decided the request"}

// seal stores an attempt's outcome.
func (s *State) seal(attempt *wire.Attempt, refusal *wire.Refusal) *wire.Attempt {
	attempt.State, attempt.Refusal = wire.Attempt_ABORTED, refusal
	if refusal == nil {
		s.commits++
		attempt.State, attempt.Sequence = wire.Attempt_COMMITTED, s.commits
	}
	id := fsm.IDOf(attempt.GetId())
	s.open.Delete(id)
	s.openNames.remove(attempt)
	s.decided.Set(id, attempt)
	return attempt
}

func (s *State) fullRefusal() *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_quota, Reason: fmt.Sprintf(
		"the coordinator is full: it holds %d of its quota of %d bytes", s.used(), s.charter.GetPlan().GetQuota())}
}
