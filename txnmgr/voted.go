package txnmgr

import (
	"context"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// CommitVoted decides a request whose caller has prepared branches of its own,
// with the request's id as their attempt's. So there is just that one attempt.
// The verdict is for those branches, which the caller finishes itself.
func (m *Manager) CommitVoted(ctx context.Context, request Request) (rm.Result, api.Verdict) {
	trying, logging, cancel := rm.Budget(ctx)
	defer cancel()
	p := newPoll(request.Work, rm.PrepareOptions{Branch: fsm.BranchID{Attempt: request.ID}, Age: request.Age, Patience: olderLockWait})
	if len(request.Parts) > 0 {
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
	faults.At(faults.AllPrepared)
	attempt, reply, err := m.decide(logging, &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{
		Attempt: request.ID.Wire(), Votes: votes, Close: true, Refusal: refusal, Request: request.record(refusal)}}})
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
	switch decision := reply.GetDecision(); {
	case verdict == api.Verdict_commit:
		// The attempt's record may outlive the request's.
		return rm.Decided(&wire.Decision{Reply: decision.GetReply(), Timestamp: attempt.GetTimestamp()}, reply.GetLate()), verdict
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
