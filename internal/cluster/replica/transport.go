package replica

import (
	"context"
	"io"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

// transport takes the library's calls to the Network. Those that come in reach it through Group.serve.
type transport struct {
	group    *Group
	consumer chan raft.RPC
}

var _ raft.WithPreVote = transport{}

// Consumer implements raft.Transport.
func (t transport) Consumer() <-chan raft.RPC { return t.consumer }

// LocalAddr implements raft.Transport.
func (t transport) LocalAddr() raft.ServerAddress { return t.group.self.address() }

// EncodePeer implements raft.Transport.
func (transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

// DecodePeer implements raft.Transport.
func (transport) DecodePeer(data []byte) raft.ServerAddress { return raft.ServerAddress(data) }

func (t transport) call(to raft.ServerID, call *wire.RaftCall) (*wire.RaftReply, error) {
	return t.send(to, false, call)(t.group.life)
}

func (t transport) send(to raft.ServerID, bulk bool, call *wire.RaftCall) awaitReply {
	member := memberOf(to)
	await := t.group.config.Network.send(lane{member.process(), bulk}, t.addressed(member, call))
	return func(ctx context.Context) (*wire.RaftReply, error) {
		reply, err := await(ctx)
		if err == nil {
			err = t.group.whileOpen(func() error { return t.group.witnessReply(member, call, reply) })
		}
		if err != nil {
			return nil, err
		}
		return reply, nil
	}
}

func (t transport) addressed(to Member, call *wire.RaftCall) *wire.RaftCall {
	call.Group, call.FromSince, call.ToSince = t.group.config.Group, t.group.self.Since, to.Since
	call.Run, call.Seen = t.group.store.disk.run, t.group.seen(to)
	return call
}

// RequestPreVote implements raft.WithPreVote.
func (t transport) RequestPreVote(to raft.ServerID, _ raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	reply, err := t.call(to, &wire.RaftCall{Kind: wire.RaftCall_PRE_VOTE, Term: request.Term,
		LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm})
	response.Term, response.Granted = reply.GetTerm(), reply.GetYes()
	return err
}

// RequestVote implements raft.Transport.
func (t transport) RequestVote(to raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	if err := t.group.mayStand(); err != nil {
		return err
	}
	reply, err := t.call(to, &wire.RaftCall{Kind: wire.RaftCall_VOTE, Term: request.Term,
		LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, Invited: request.LeadershipTransfer})
	response.Term, response.Granted = reply.GetTerm(), reply.GetYes()
	return err
}

// TimeoutNow implements raft.Transport.
func (t transport) TimeoutNow(to raft.ServerID, _ raft.ServerAddress, _ *raft.TimeoutNowRequest, _ *raft.TimeoutNowResponse) error {
	_, err := t.call(to, &wire.RaftCall{Kind: wire.RaftCall_TIMEOUT_NOW})
	return err
}

// InstallSnapshot implements raft.Transport.
func (t transport) InstallSnapshot(to raft.ServerID, _ raft.ServerAddress,
	request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, body io.Reader,
) error {
	var reply *wire.RaftReply
	done := t.group.keepLogFor(memberOf(to), request.LastLogIndex)
	err := t.group.whole(memberOf(to), request, body, func(size int64, body io.Reader) (err error) {
		reply, err = t.group.config.Network.sendSnapshot(memberOf(to), t.addressed(memberOf(to), &wire.RaftCall{Kind: wire.RaftCall_SNAPSHOT,
			Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, Snapshot: &wire.RaftCall_Snapshot{
				Version: int32(request.SnapshotVersion), Size: size, Configuration: request.Configuration,
				ConfigurationIndex: request.ConfigurationIndex}}), body)
		return err
	})
	done(reply.GetYes())
	response.Term, response.Success = reply.GetTerm(), reply.GetYes()
	return err
}
