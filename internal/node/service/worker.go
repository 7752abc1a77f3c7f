package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"github.com/decree/decree/rm/database"
)

const (
	// workerTimeout is what a worker's call has beyond its wait. It outlasts an election.
	workerTimeout = 3 * time.Second
	// finishPause is for a branch that its application is finishing just now.
	finishPause = 20 * time.Millisecond
)

// askPartition passes a worker's call on, which has a place in the room while it lasts.
func (s *workflows) askPartition(ctx context.Context, partition, waitMs uint32, room *semaphore.Weighted, call *wire.RunCall) (*wire.RunAnswer, error) {
	latest := s.router.Layout()
	if int(partition) >= len(latest.GetShards()) { // a worker may have heard of a new shard before this node
		asking, cancel := context.WithTimeout(ctx, workerTimeout)
		defer cancel()
		if partition >= latest.GetFounded() {
			members, err := membership.Latest(asking, s.router)
			if err != nil {
				return nil, unavailable(err)
			}
			latest = roster.Layout(members)
		}
		if partition >= latest.GetFounded() {
			return nil, invalid(fmt.Errorf("the partition is %d, and the cluster has %d", partition, len(latest.GetShards())))
		}
	}
	if !room.TryAcquire(1) {
		return nil, status.Error(codes.ResourceExhausted, "the node has too many calls that wait for workflows; try again later")
	}
	defer room.Release(1)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(waitMs)*time.Millisecond+workerTimeout)
	defer cancel()
	if int(partition) >= len(latest.GetShards()) {
		return vacated(ctx, call), nil
	}
	result, err := s.router.Call(ctx, &wire.Call{Group: latest.GetShards()[partition].GetGroup(), Kind: &wire.Call_Run{Run: call}})
	if err != nil {
		return nil, unavailable(err)
	}
	return result.GetRun(), nil
}

// vacated answers for a partition whose shard has been removed. Its runs have moved, and their leases have ended.
func vacated(ctx context.Context, call *wire.RunCall) *wire.RunAnswer {
	pace.Pause(ctx, time.Duration(call.GetPoll().GetWaitMs())*time.Millisecond)
	answer := &wire.RunAnswer{Poll: &api.PollWorkflowsResponse{NowMs: time.Now().UnixMilli()}, Renew: &api.RenewWorkflowsResponse{}}
	for _, lease := range call.GetRenew().GetLeases() {
		answer.Renew.News = append(answer.Renew.News, &api.WorkflowNews{Fence: lease.GetFence(), Lost: true})
	}
	for i := range call.GetRecords().GetRecords() {
		answer.Unlogged = append(answer.Unlogged, uint32(i))
	}
	return answer
}

// PollWorkflows implements api.DecreeServer. It may leave runs claimed after an error, whose leases then lapse.
func (s *workflows) PollWorkflows(ctx context.Context, request *api.PollWorkflowsRequest) (*api.PollWorkflowsResponse, error) {
	if err := s.check(ctx, request.Validate()); err != nil {
		return nil, err
	}
	answer, err := s.askPartition(ctx, request.GetPartition(), request.GetWaitMs(), s.polling, &wire.RunCall{Kind: &wire.RunCall_Poll{Poll: request}})
	if err == nil {
		answer.Poll.Partitions = uint32(len(s.router.Layout().GetShards()))
	}
	return answer.GetPoll(), err
}

// RenewWorkflows implements api.DecreeServer.
func (s *workflows) RenewWorkflows(ctx context.Context, request *api.RenewWorkflowsRequest) (*api.RenewWorkflowsResponse, error) {
	if err := s.check(ctx, request.Validate()); err != nil {
		return nil, err
	}
	room := s.renewing
	if request.GetWaitMs() > 0 {
		room = s.watching
	}
	answer, err := s.askPartition(ctx, request.GetPartition(), request.GetWaitMs(), room, &wire.RunCall{Kind: &wire.RunCall_Renew{Renew: request}})
	return answer.GetRenew(), err
}

// RecordWorkflows implements api.DecreeServer.
func (s *workflows) RecordWorkflows(ctx context.Context, request *api.RecordWorkflowsRequest) (*api.RecordWorkflowsResponse, error) {
	if err := s.check(ctx, request.Validate()); err != nil {
		return nil, err
	}
	answer, err := s.askPartition(ctx, request.GetPartition(), 0, s.recording,
		&wire.RunCall{Kind: &wire.RunCall_Records{Records: &wire.RunRecords{Records: request.GetRecords(), AtMs: time.Now().UnixMilli()}}})
	if status.Code(err) == codes.Unavailable {
		err = unsettled(errors.New(status.Convert(err).Message()))
	}
	return &api.RecordWorkflowsResponse{Unlogged: answer.GetUnlogged()}, err
}

// FinishTransaction implements api.DecreeServer. A commit that is forgotten has been finished everywhere.
func (s *workflows) FinishTransaction(ctx context.Context, request *api.FinishTransactionRequest) (*api.FinishTransactionResponse, error) {
	id, err := ParseListed(request.GetTransaction())
	if err != nil {
		return nil, err
	}
	ctx, done, err := s.admit(ctx, uint32(workerTimeout.Milliseconds()), 0)
	if err != nil {
		return nil, err
	}
	defer done()
	attempt, err := s.commits.manager.Attempt(ctx, id)
	if err != nil {
		return nil, unavailable(err)
	}
	if state := attempt.GetState(); state == wire.Attempt_OPEN || state == wire.Attempt_ABORTED {
		return nil, status.Errorf(codes.FailedPrecondition, "the transaction %v has not committed", id)
	}
	for _, vote := range attempt.GetVotes() {
		if vote.GetMember() && vote.GetIdentity() != "" && vote.GetValue() == wire.BranchVote_PREPARED {
			if err := s.finishBranch(ctx, vote.GetParticipant(), fsm.BranchID{Attempt: id, Number: vote.GetNumber()}); err != nil {
				return nil, unavailable(err)
			}
		}
	}
	return &api.FinishTransactionResponse{}, nil
}

func (s *workflows) finishBranch(ctx context.Context, name string, branch fsm.BranchID) error {
	for {
		resource, err := s.commits.catalog.Find(ctx, name)
		if errors.Is(err, database.ErrUnknownResource) { // a name is freed only once its commits are finished
			return nil
		}
		if err == nil {
			err = resource.Finish(ctx, branch, rm.Outcome{Commit: true})
		}
		if err == nil || !pace.Pause(ctx, finishPause) {
			return err
		}
	}
}
