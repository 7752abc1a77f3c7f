package txnmgr

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

const (
	// OpenRetention is how long after its time-out a transaction's outcome can be asked for.
	OpenRetention = time.Minute
	// olderLockWait is how long a branch of an open transaction waits for an older
	// one. It cannot start over as a one-shot request can, and most locks are
	// gone by then. A circle of waits costs this much time and no more.
	olderLockWait = 250 * time.Millisecond
	// votePoll is how often a closed transaction looks for votes that are late.
	votePoll = 50 * time.Millisecond
	// callerLease outlasts a change of endpoint, and still frees a dead caller's branches in seconds.
	callerLease = 3 * time.Second
)

// errOtherBranches means that a transaction committed without a listed branch.
var errOtherBranches = errors.New("the transaction had already committed with other receipts")

// Open is a transaction that spans calls, and perhaps processes.
type Open struct {
	ID  fsm.ID
	Age time.Duration
}

// Begin logs a new transaction. The result is nil while it is open.
func (m *Manager) Begin(ctx context.Context, name string, age, timeout, lease time.Duration) (Open, *rm.Result, error) {
	t := Open{m.router.Clock().NewID(timeout + OpenRetention), age}
	attempt, _, err := m.log(ctx, t.ID, &wire.Command{Kind: &wire.Command_Begin{Begin: &wire.Begin{
		Attempt: t.ID.Wire(), Name: name, Age: int64(age), Timeout: int64(timeout), Lease: int64(lease)}}})
	if attempt.GetNameElsewhere() && attempt.GetState() == wire.Attempt_OPEN {
		var earlier *wire.Decision
		if earlier, _, err = m.LookupName(ctx, name, nil); earlier != nil {
			attempt, err = m.supersede(ctx, t.ID, name, earlier)
		}
	}
	return t, m.ended(ctx, attempt), err
}

// Renew extends a lease. The result is nil while the transaction is open.
func (m *Manager) Renew(ctx context.Context, t Open) (*rm.Result, error) {
	attempt, _, err := m.log(ctx, t.ID, &wire.Command{Kind: &wire.Command_Renew{Renew: &wire.Renew{Attempt: t.ID.Wire()}}})
	return m.ended(ctx, attempt), err
}

// Lease keeps recovery off the attempt of a request whose caller is still preparing branches for
// CommitVoted. It logs no name, which comes with the votes. The result is nil while the attempt is open.
func (m *Manager) Lease(ctx context.Context, t Open) (*rm.Result, error) {
	attempt, _, err := m.log(ctx, t.ID, &wire.Command{Kind: &wire.Command_Begin{Begin: &wire.Begin{
		Attempt: t.ID.Wire(), Age: int64(t.Age), Timeout: int64(api.MaxTimeout), Lease: int64(callerLease)}}})
	return m.ended(ctx, attempt), err
}

// Prepare makes a branch of each part under one number, and logs their votes.
// The result is nil if all are prepared and the transaction is still open.
func (m *Manager) Prepare(ctx context.Context, t Open, number uint64, work Work) *rm.Result {
	trying, logging, cancel := rm.Budget(ctx)
	defer cancel()
	p := newPoll(work, rm.PrepareOptions{Branch: fsm.BranchID{Attempt: t.ID, Number: number}, Age: t.Age, Patience: olderLockWait, Only: true})
	start := time.Now()
	p.askRest(trying)
	metrics.PhasePrepare.Since(start)
	votes, refusal, _ := p.tally()
	if ctx.Err() != nil {
		// The caller may be sending this call elsewhere, so its silence is no refusal.
		return new(rm.Unknown(rm.Unavailable(ctx.Err())))
	}
	attempt, _, err := m.decide(logging, t.ID, &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{
		Attempt: t.ID.Wire(), Votes: votes, Refusal: refusal}}})
	if err != nil {
		return new(rm.Unknown(rm.Unavailable(err)))
	}
	m.finish(ctx, attempt, append(votes, attempt.GetVotes()...))
	if result := m.ended(logging, attempt); result != nil || refusal == nil {
		return result
	}
	// An earlier send of this call has voted yes, but its reads are not to be had.
	return new(rm.Unknown(refusal))
}

// Close fixes the set of branches, which commits once each has voted yes.
func (m *Manager) Close(ctx context.Context, t Open, members []*wire.BranchVote) (rm.Result, error) {
	faults.At(faults.AllPrepared)
	attempt, err := m.logSet(ctx, t, members)
	if err != nil {
		return rm.Unknown(rm.Unavailable(err)), nil
	}
	faults.At(faults.Decided)
	m.finish(ctx, attempt, attempt.GetVotes())
	for _, member := range members {
		if attempt.GetState() == wire.Attempt_COMMITTED &&
			coordinator.VerdictOn(attempt, member.GetParticipant(), member.GetNumber()) != coordinator.Commit {
			return rm.Result{}, errOtherBranches
		}
	}
	return m.resultOf(ctx, attempt), nil
}

// logSet closes the set, with the branch of the name if that needs one, and waits for late votes.
func (m *Manager) logSet(ctx context.Context, t Open, members []*wire.BranchVote) (*wire.Attempt, error) {
	for log := m.decide; ; log = m.log {
		attempt, reply, err := log(ctx, t.ID, &wire.Command{Kind: &wire.Command_Vote{Vote: &wire.Vote{Attempt: t.ID.Wire(), Votes: members, Close: true}}})
		if err != nil || attempt.GetState() != wire.Attempt_OPEN {
			return attempt, err
		}
		var claim nameClaim
		if reply.GetDeferred() && !attempt.GetClosed() {
			claim = m.claimName(ctx, t.ID, t.Age, &wire.Request{Name: attempt.GetName()})
		}
		switch {
		case claim.branch != nil:
			members = append(slices.Clip(members), claim.branch)
		case claim.earlier != nil:
			return m.supersede(ctx, t.ID, attempt.GetName(), claim.earlier)
		case claim.refusal != nil:
			return nil, errors.New(claim.refusal.GetReason())
		case reply.GetDeferred() && m.router.AwaitLayout(ctx):
		case !pace.Pause(ctx, votePoll):
			return attempt, nil
		}
	}
}

// Abort aborts a transaction unless it is decided, and tells which it was. The refusal may be nil.
func (m *Manager) Abort(ctx context.Context, t Open, refusal *wire.Refusal) rm.Result {
	attempt, _, err := m.decide(ctx, t.ID, &wire.Command{Kind: &wire.Command_Abort{Abort: &wire.Abort{Attempt: t.ID.Wire(), Refusal: refusal}}})
	if attempt.GetStaged() != nil {
		attempt, err = m.abortStaged(ctx, attempt, cmp.Or(refusal, coordinator.Cancelled))
	}
	if err != nil {
		return rm.Unknown(rm.Unavailable(err))
	}
	m.finish(ctx, attempt, attempt.GetVotes())
	return m.resultOf(ctx, attempt)
}

// resultOf is ResultOf, once the name's group has heard what it must.
func (m *Manager) resultOf(ctx context.Context, attempt *wire.Attempt) rm.Result {
	if owesName(attempt) && attempt.GetName() != "" {
		return m.consume(ctx, attempt.GetName(), nil, attempt.GetRefusal())
	}
	return ResultOf(attempt)
}

// ResultOf is what the owner of a transaction may be told from its record.
func ResultOf(attempt *wire.Attempt) rm.Result {
	switch state := attempt.GetState(); {
	case attempt.GetSupersededBy() != nil:
		return rm.Decided(attempt.GetSupersededBy(), true)
	case state == wire.Attempt_COMMITTED || state == wire.Attempt_ABORTED:
		return rm.Decided(&wire.Decision{Refusal: attempt.GetRefusal(), Timestamp: attempt.GetTimestamp()}, false)
	case state == wire.Attempt_OPEN:
		return rm.Unknown(&wire.Refusal{Reason: "the transaction is still open"})
	default:
		return rm.Unknown(&wire.Refusal{Cause: api.Cause_no_record,
			Reason: "no such transaction is on record: it never began, or it is past its retention"})
	}
}

func (m *Manager) ended(ctx context.Context, attempt *wire.Attempt) *rm.Result {
	if attempt.GetState() == wire.Attempt_OPEN {
		return nil
	}
	return new(m.resultOf(ctx, attempt))
}
