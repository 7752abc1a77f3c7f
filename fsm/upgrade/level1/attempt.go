package level1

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

func findVote(attempt *wire.Attempt, participant string, number uint64) *wire.BranchVote {
	for _, vote := range attempt.GetVotes() {
		if vote.GetNumber() == number && vote.GetParticipant() == participant {
			return vote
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
	for _, vote := range command.GetVotes() {
		vote := vote.GetValue()
		if vote < wire.BranchVote_NONE || vote > wire.BranchVote_REFUSED || vote == wire.BranchVote_REFUSED && command.GetRefusal() == nil {
			return fmt.Errorf("vote %d is %w", vote, fsm.ErrUnreadable)
		}
	}
	return nil
}

func (s *State) vote(attempt *wire.Attempt, command *wire.Vote) *wire.Attempt {
	if attempt.GetState() == wire.Attempt_ABSENT && command.GetRequest() == nil {
		return s.conclude(attempt, nil, &wire.Refusal{Cause: api.Cause_no_record, Reason: "no such transaction has begun"})
	}
	if len(command.GetVotes()) > MaxBranches {
		return s.conclude(attempt, command.GetRequest(), tooManyBranches())
	}
	switch refused, stranger := count(attempt, command), s.stranger(command.GetVotes()); {
	case stranger != nil:
		return s.conclude(attempt, command.GetRequest(), stranger)
	case refused:
		return s.conclude(attempt, command.GetRequest(), command.GetRefusal())
	case len(attempt.GetVotes()) > MaxBranches:
		return s.conclude(attempt, command.GetRequest(), tooManyBranches())
	case attempt.GetClosed() && !slices.ContainsFunc(attempt.GetVotes(), awaited):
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
	for _, cast := range command.GetVotes() {
		vote := findVote(attempt, cast.GetParticipant(), cast.GetNumber())
		if vote == nil {
			vote = &wire.BranchVote{Participant: cast.GetParticipant(), Number: cast.GetNumber()}
			attempt.Votes = append(attempt.Votes, vote)
		}
		vote.Member = vote.GetMember() || closing && cast.GetMember()
		if vote.GetValue() == wire.BranchVote_NONE {
			vote.Value, vote.Xid = cast.GetValue(), cast.GetXid()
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
	s.decided.Set(id, attempt)
	return attempt
}

func (s *State) fullRefusal() *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_quota, Reason: fmt.Sprintf(
		"the coordinator is full: it holds %d of its quota of %d bytes", s.used(), s.clusterConfig.GetPlan().GetQuota())}
}
