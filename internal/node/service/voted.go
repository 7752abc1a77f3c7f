package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/sql/xa"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/txnmgr"
)

const maxIdentityBytes = 512

func votesOf(branches []*api.Branch) ([]*wire.BranchVote, error) {
	if len(branches) > api.MaxSQLBranches {
		return nil, fmt.Errorf("the request has %d SQL branches; the limit is %d", len(branches), api.MaxSQLBranches)
	}
	var votes []*wire.BranchVote
	for i, branch := range branches {
		if err := xa.CheckResourceName(branch.GetResource()); err != nil {
			return nil, fmt.Errorf("branch %d: %w", i+1, err)
		}
		if branch.GetIdentity() == "" || len(branch.GetIdentity()) > maxIdentityBytes {
			return nil, fmt.Errorf("branch %d: it lacks its database's identity", i+1)
		}
		if max(len(branch.GetServer()), len(branch.GetPosition())) > xa.MaxPositionBytes {
			return nil, fmt.Errorf("branch %d: its server or position has more than %d bytes", i+1, xa.MaxPositionBytes)
		}
		vote := &wire.BranchVote{Participant: branch.GetResource(), Number: branch.GetNumber(),
			Identity: branch.GetIdentity(), Value: wire.BranchVote_PREPARED, Xid: branch.GetXid()}
		if branch.GetReadOnly() {
			vote.Value, vote.Xid = wire.BranchVote_READ_ONLY, 0
		}
		votes = append(votes, vote)
	}
	return votes, nil
}

// verify has the job refuse unless each branch is prepared and replicated, where its caller is not certain
// of that. From level 2 on, it also has each vote say on which server.
func (s *transactions) verify(ctx context.Context, j *job, attempt fsm.ID, branches []*api.Branch) {
	trying, _, cancel := rm.Budget(ctx)
	defer cancel()
	level2 := s.router.Level() >= fsm.Level2
	refusals := make([]*wire.Refusal, len(branches))
	var looking sync.WaitGroup
	for i, branch := range branches {
		switch vote := j.voted[i]; {
		case branch.GetReadOnly():
		case branch.GetCertain() && !level2:
			// If the name is used already, level 1 would audit a wrong database's xid against the right one.
			if resource, _ := s.catalog.Known(branch.GetResource()); resource.Binding.GetIdentity() != branch.GetIdentity() {
				vote.Xid = 0
			}
		case branch.GetCertain() && branch.GetServer() != "":
			vote.Server, vote.Position = branch.GetServer(), branch.GetPosition()
		default:
			looking.Go(func() { refusals[i] = s.lookFor(trying, attempt, branch, vote) })
		}
	}
	looking.Wait()
	j.unprepared = cmp.Or(j.unprepared, cmp.Or(refusals...))
	for _, vote := range j.voted {
		if vote.GetServer() != "" {
			s.catalog.AwaitServer(trying, vote.GetParticipant(), vote.GetServer())
		}
	}
}

// lookFor fills a vote in from its database's listing, or tells why it is no yes.
func (s *transactions) lookFor(ctx context.Context, attempt fsm.ID, branch *api.Branch, vote *wire.BranchVote) *wire.Refusal {
	vote.Xid = 0 // unless the listing has the branch, the caller's may be of another server
	listing, err := s.catalog.Confirm(ctx, branch.GetResource(), branch.GetIdentity())
	if err != nil {
		return rm.Unavailable(err)
	}
	at := slices.IndexFunc(listing.Branches, func(b rm.Branch) bool { return b.ID == fsm.BranchID{Attempt: attempt, Number: vote.GetNumber()} })
	switch {
	case at < 0:
		return &wire.Refusal{Cause: api.Cause_abandoned, Reason: branch.GetResource() +
			": the branch is not prepared; a statement before the prepare may have failed, or the database has failed over"}
	case listing.Branches[at].ForeignRole != "":
		return &wire.Refusal{Cause: api.Cause_wrong_resource, Reason: fmt.Sprintf(
			"%s: the role %q prepared the branch, and the nodes cannot finish it; roll it back yourself", branch.GetResource(), listing.Branches[at].ForeignRole)}
	}
	vote.Xid, vote.Server, vote.Position = listing.Branches[at].XID, listing.Server, listing.Position
	if listing.Server != "" && listing.Server == branch.GetServer() && branch.GetPosition() != "" {
		vote.Position = branch.GetPosition() // the listing's is only an upper bound
	}
	return nil
}

func checkFingerprint(fingerprint []byte) error {
	if len(fingerprint) > api.MaxFingerprintBytes {
		return fmt.Errorf("the fingerprint has %d bytes; the limit is %d", len(fingerprint), api.MaxFingerprintBytes)
	}
	return nil
}

// commitVoted is commit for a request that brings SQL branches.
func (s *transactions) commitVoted(ctx context.Context, j *job, request *api.ExecuteRequest) (rm.Result, api.Verdict, error) {
	if request.GetRequestId() == nil {
		return rm.Result{}, api.Verdict_wait, invalid(errors.New("a request with branches needs the request_id that they were prepared under"))
	}
	id, err := s.requestID(ctx, request.GetRequestId())
	if err != nil {
		return rm.Result{}, api.Verdict_wait, err
	}
	age := s.age(request.GetAgeNs())
	s.manager.Leased(ctx, id, age, func() { s.verify(ctx, j, id, request.GetBranches()) })
	j.unprepared = spare(j.unprepared, request.GetName() != "")
	result, verdict := s.manager.CommitVoted(ctx, s.named(ctx, txnmgr.Request{Work: j.work(), ID: id,
		Name: request.GetName(), Body: request.GetFingerprint(), Age: age}, j, request))
	return result, verdict, nil
}
