package txnmgr

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Leased runs slow work that precedes CommitVoted, and keeps recovery from taking the caller's branches for orphans meanwhile.
func (m *Manager) Leased(ctx context.Context, id fsm.ID, age time.Duration, work func()) {
	ctx, cancel := context.WithTimeout(ctx, api.MaxTimeout)
	defer cancel()
	options := rm.PrepareOptions{Branch: fsm.BranchID{Attempt: id}, Age: age}
	defer time.AfterFunc(leaseAfter, func() { m.keepLease(ctx, options, api.MaxTimeout) }).Stop()
	work()
}

// CommitVoted decides a request whose caller has prepared branches of its own,
// with the request's id as their attempt's. So there is just that one attempt.
// The verdict is for those branches, which the caller finishes itself.
func (m *Manager) CommitVoted(ctx context.Context, request Request) (rm.Result, api.Verdict) {
	trying, logging, cancel := rm.Budget(ctx)
	defer cancel()
	p := newPoll(request.Work, rm.PrepareOptions{Branch: fsm.BranchID{Attempt: request.ID}, Age: request.Age, Patience: olderLockWait, Only: true})
	if len(p.parts) > 0 {
		start := time.Now()
		m.askLeased(trying, p, api.MaxTimeout)
		metrics.PhasePrepare.Since(start)
	}
	votes, refusal, _ := p.tally()
	if ctx.Err() != nil {
		return rm.Unknown(rm.Unavailable(ctx.Err())), api.Verdict_wait // the caller may be sending it elsewhere
	}
	for _, vote := range votes {
		vote.Member = true
	}
	attempt, reply, err := m.logVoted(trying, logging, request, votes, refusal)
	if err != nil {
		return rm.Unknown(rm.Unavailable(err)), api.Verdict_wait
	}
	faults.At(faults.Decided)
	m.finish(logging, attempt, votes[:len(votes)-len(request.Voted)])
	verdict := api.Verdict_roll_back
	if own := request.Voted[0]; coordinator.VerdictOn(attempt, own.GetParticipant(), own.GetNumber()) == coordinator.Commit {
		verdict = api.Verdict_commit
	} else if attempt.GetState() == wire.Attempt_FORGOTTEN {
		verdict = api.Verdict_wait // it may have committed, and a fail-over may have brought its branches back
	}
	decision := reply.GetDecision()
	switch {
	case owesName(attempt):
		return m.consume(logging, request.Name, request.Body, attempt.GetRefusal()), verdict
	case attempt.GetNameElsewhere() && (decision == nil || reply.GetLate()):
		// The name's group has the reply, and may have another send's outcome.
		named, _, err := m.LookupName(logging, request.Name, request.Body)
		if err != nil {
			return rm.Unknown(rm.Unavailable(err)), verdict
		}
		decision = cmp.Or(named, decision)
	}
	switch {
	case verdict == api.Verdict_commit:
		// The attempt's record may outlive the request's.
		own := &wire.Decision{Timestamp: attempt.GetTimestamp()}
		if fsm.IDOf(decision.GetAttempt()) == request.ID {
			own.Reply = decision.GetReply()
		}
		return rm.Decided(own, reply.GetLate()), verdict
	case decision != nil:
		return rm.Decided(decision, reply.GetLate() || fsm.IDOf(decision.GetAttempt()) != request.ID), verdict
	case attempt.GetState() != wire.Attempt_ABORTED:
		return rm.Unknown(rm.Expired()), verdict
	case request.Name != "":
		return rm.Unknown(attempt.GetRefusal()), verdict
	default:
		return ResultOf(attempt), verdict
	}
}

// logVoted logs the votes, and with them the branch of the name if that needs one.
func (m *Manager) logVoted(trying, logging context.Context, request Request, votes []*wire.BranchVote, refusal *wire.Refusal) (*wire.Attempt, *wire.CoordinatorAnswer, error) {
	for {
		vote := &wire.Vote{Attempt: request.ID.Wire(), Votes: votes, Close: true, Refusal: refusal, Request: request.record(refusal)}
		var claim nameClaim
		if request.Name != "" && refusal == nil {
			claim = m.claimName(trying, request.ID, request.Age, vote.GetRequest())
		}
		if claim != (nameClaim{}) || request.Name != "" && refusal != nil && m.decider(layout.NamePlace(request.Name)) != 0 {
			vote.Request = &wire.Request{Id: request.ID.Wire(), Name: request.Name, NameElsewhere: true, SupersededBy: claim.earlier}
		}
		if claim.branch != nil {
			vote.Votes = append(slices.Clip(votes), claim.branch)
		} else if claim.refusal != nil {
			vote.Refusal, vote.Votes = claim.refusal, append(slices.Clip(votes), &wire.BranchVote{Participant: layout.Coordinator, Value: wire.BranchVote_REFUSED})
		}
		faults.At(faults.AllPrepared)
		attempt, reply, err := m.decide(logging, request.ID, &wire.Command{Kind: &wire.Command_Vote{Vote: vote}})
		if err == nil && claim.branch != nil {
			m.finish(logging, attempt, []*wire.BranchVote{claim.branch})
		}
		if err == nil && claim.earlier != nil { // that has the reply
			reply = &wire.CoordinatorAnswer{Late: reply.GetLate(), Decision: claim.earlier}
		}
		if !reply.GetDeferred() {
			return attempt, reply, err
		}
		if !m.router.AwaitLayout(logging) {
			return nil, nil, errNameMoving
		}
	}
}
