package service

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/fsm"
	"github.com/decree/decree/internal/rm"
	"github.com/decree/decree/internal/txnmgr"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/xa"
)

const maxIdentityBytes = 512

func ballotsOf(branches []*api.Branch) ([]*wire.Ballot, error) {
	if len(branches) > api.MaxSQLBranches {
		return nil, fmt.Errorf("the request has %d SQL branches; the limit is %d", len(branches), api.MaxSQLBranches)
	}
	var ballots []*wire.Ballot
	for i, branch := range branches {
		if err := xa.CheckResourceName(branch.GetResource()); err != nil {
			return nil, fmt.Errorf("branch %d: %w", i+1, err)
		}
		if branch.GetIdentity() == "" || len(branch.GetIdentity()) > maxIdentityBytes {
			return nil, fmt.Errorf("branch %d: it lacks its database's identity", i+1)
		}
		ballot := &wire.Ballot{Participant: branch.GetResource(), Number: branch.GetNumber(),
			Identity: branch.GetIdentity(), Vote: wire.Ballot_PREPARED, Xid: branch.GetXid()}
		if branch.GetReadOnly() {
			ballot.Vote, ballot.Xid = wire.Ballot_READ_ONLY, 0
		}
		ballots = append(ballots, ballot)
	}
	return ballots, nil
}

// verify has the job refuse unless each branch is prepared, where its caller is not certain of that.
func (s *Service) verify(ctx context.Context, j *job, attempt fsm.ID, branches []*api.Branch) {
	trying, _, cancel := rm.Budget(ctx)
	defer cancel()
	for i, branch := range branches {
		if branch.GetCertain() || branch.GetReadOnly() {
			continue
		}
		var listed []rm.Branch
		resource, err := s.Catalog.Find(trying, branch.GetResource())
		if err == nil {
			listed, err = resource.Prepared(trying)
		}
		at := slices.IndexFunc(listed, func(b rm.Branch) bool { return b.ID == fsm.BranchID{Attempt: attempt, Number: branch.GetNumber()} })
		switch {
		case at >= 0 && listed[at].Stranger != "":
			j.unprepared = &wire.Refusal{Cause: api.Cause_wrong_resource, Reason: fmt.Sprintf(
				"%s: the role %q prepared the branch, and the nodes cannot finish it; roll it back yourself", branch.GetResource(), listed[at].Stranger)}
		case at >= 0:
			j.voted[i].Xid = listed[at].XID
		case err != nil:
			j.unprepared = rm.Unavailable(err)
		default:
			j.unprepared = &wire.Refusal{Cause: api.Cause_refused, Reason: branch.GetResource() +
				": the branch is not prepared; a statement before the prepare may have failed"}
		}
	}
}

func checkFingerprint(fingerprint []byte) error {
	if len(fingerprint) > api.MaxFingerprintBytes {
		return fmt.Errorf("the fingerprint has %d bytes; the limit is %d", len(fingerprint), api.MaxFingerprintBytes)
	}
	return nil
}

// commitVoted is commit for a request that brings SQL branches.
func (s *Service) commitVoted(ctx context.Context, j *job, request *api.ExecuteRequest) (rm.Result, api.Verdict, error) {
	if request.GetRequestId() == nil {
		return rm.Result{}, api.Verdict_wait, invalid(errors.New("a request with branches needs the request_id that they were prepared under"))
	}
	id, err := s.requestID(ctx, request.GetRequestId())
	if err != nil {
		return rm.Result{}, api.Verdict_wait, err
	}
	s.verify(ctx, j, id, request.GetBranches())
	j.unprepared = spare(j.unprepared, request.GetName() != "")
	result, verdict := s.manager.CommitVoted(ctx, txnmgr.Request{Work: j.work(), ID: id,
		Name: request.GetName(), Body: request.GetFingerprint(), Age: s.age(request.GetAgeNs())})
	return result, verdict, nil
}
