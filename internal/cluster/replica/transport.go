package replica

import (
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

const (
	// appendBytes ends an append, which holds one entry at least.
	appendBytes = 4 << 20
	// bulkBytes make an append large.
	bulkBytes = 128 << 10
	// redialPause is how soon a follower that returns is served again.
	redialPause = 50 * time.Millisecond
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

// SetHeartbeatHandler declines the library's fast path, which handles heartbeats
// beside the main loop and can fork the state machines (hashicorp/raft#695).
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines too: with one entry in flight it would gain nothing.
func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (t transport) call(to raft.ServerID, bulk bool, call *wire.RaftCall) (*wire.RaftReply, error) {
	member := memberOf(to)
	return t.group.config.Network.call(t.group.life, lane{member.process(), bulk}, t.addressed(member, call))
}

func (t transport) addressed(to Member, call *wire.RaftCall) *wire.RaftCall {
	call.Group, call.FromSince, call.ToSince = t.group.config.Group, t.group.self.Since, to.Since
	return call
}

// AppendEntries implements raft.Transport.
func (t transport) AppendEntries(to raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if err := t.group.withhold(to, request); err != nil {
		return err
	}
	var entries []*wire.RaftCall_Entry
	bytes := 0
	for i := 0; i < len(request.Entries) && bytes < appendBytes; i++ {
		entry := request.Entries[i]
		entries, bytes = append(entries, &wire.RaftCall_Entry{Term: entry.Term, Type: uint32(entry.Type), Data: entry.Data}), bytes+len(entry.Data)
	}
	// The library reads from the request how far the follower got.
	request.Entries = request.Entries[:len(entries)]
	// A follower commits up to the end of its own log, even where this append has not vouched for it.
	through := request.PrevLogEntry + uint64(len(entries))
	// The library reads the entry before and the entries one by one, also while a
	// new leader overwrites them. If this one leads still, they are of one log.
	if through > 0 && !t.group.leads(request.Term) {
		return ErrNotLeader
	}
	for {
		reply, err := t.call(to, bytes >= bulkBytes, &wire.RaftCall{Kind: wire.RaftCall_APPEND, Term: request.Term, Entries: entries,
			LastIndex: request.PrevLogEntry, LastTerm: request.PrevLogTerm, Committed: min(request.LeaderCommitIndex, through)})
		if err == nil {
			*response = raft.AppendEntriesResponse{Term: reply.GetTerm(), Success: reply.GetYes(),
				LastLog: reply.GetLastIndex(), NoRetryBackoff: reply.GetRetryAtOnce()}
			// The leader counts its own entries as stored, so this reply may commit them.
			return t.group.store.syncThrough(through)
		}
		// Failures would make the library back off for up to ten seconds, and a
		// follower that returns would be of no use for that long.
		if heartbeat := through == 0; heartbeat || !t.group.leads(request.Term) || !t.group.configuration().has(to) {
			return err
		}
		select {
		case <-time.After(redialPause):
		case <-t.group.life.Done():
			return err
		}
	}
}

// RequestPreVote implements raft.WithPreVote.
func (t transport) RequestPreVote(to raft.ServerID, _ raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	reply, err := t.call(to, false, &wire.RaftCall{Kind: wire.RaftCall_PRE_VOTE, Term: request.Term,
		LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm})
	response.Term, response.Granted = reply.GetTerm(), reply.GetYes()
	return err
}

// RequestVote implements raft.Transport.
func (t transport) RequestVote(to raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	reply, err := t.call(to, false, &wire.RaftCall{Kind: wire.RaftCall_VOTE, Term: request.Term,
		LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, Invited: request.LeadershipTransfer})
	response.Term, response.Granted = reply.GetTerm(), reply.GetYes()
	return err
}

// TimeoutNow implements raft.Transport.
func (t transport) TimeoutNow(to raft.ServerID, _ raft.ServerAddress, _ *raft.TimeoutNowRequest, _ *raft.TimeoutNowResponse) error {
	_, err := t.call(to, false, &wire.RaftCall{Kind: wire.RaftCall_TIMEOUT_NOW})
	return err
}

// InstallSnapshot implements raft.Transport.
func (t transport) InstallSnapshot(to raft.ServerID, _ raft.ServerAddress,
	request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, body io.Reader,
) error {
	reply, err := t.group.config.Network.sendSnapshot(memberOf(to), t.addressed(memberOf(to), &wire.RaftCall{Kind: wire.RaftCall_SNAPSHOT,
		Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, Snapshot: &wire.RaftCall_Snapshot{
			Version: int32(request.SnapshotVersion), Size: request.Size, Configuration: request.Configuration,
			ConfigurationIndex: request.ConfigurationIndex}}), body)
	response.Term, response.Success = reply.GetTerm(), reply.GetYes()
	return err
}
