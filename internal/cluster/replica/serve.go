package replica

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/transport/batch"
	"github.com/decree/decree/internal/wire"
)

const (
	// inboxCalls is more than all peers have under way. What is past it has timed out long since.
	inboxCalls = 64
	// A burst waits for so many entries, or so long. That keeps a follower's lag below what status reports.
	burstEntries  = 10
	burstInterval = 50 * time.Millisecond
)

// incoming is a peer's call.
type incoming struct {
	*wire.RaftCall
	from    Member
	body    io.Reader // of a snapshot
	replies *batch.Queue[*wire.RaftReply]
	local   func() // in place of a call; see inTurn
}

func (in incoming) reply(reply *wire.RaftReply, err error) {
	if err != nil {
		reply = &wire.RaftReply{Failure: fmt.Sprintf("%.200s", err)}
	}
	reply.Id = in.GetId()
	in.replies.Put(reply)
}

// serve hands the peers' calls to the library, each once the one before is answered.
func (g *Group) serve() {
	for {
		select {
		case in := <-g.inbox:
			if in.local != nil {
				in.local()
			} else {
				in.reply(g.handleWitnessed(in))
			}
		case <-g.life.Done():
			return
		}
	}
}

// inTurn has serve do something behind the calls that have arrived. If those are too many, it is dropped.
func (g *Group) inTurn(do func()) {
	select {
	case g.inbox <- incoming{local: do}:
	default:
	}
}

func (g *Group) handle(in incoming) (*wire.RaftReply, error) {
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(in.from.id()), Addr: []byte(in.from.address())}
	if kind := in.GetKind(); kind == wire.RaftCall_PRE_VOTE || kind == wire.RaftCall_VOTE {
		header.ID = []byte(g.candidateID(in.from))
	}
	switch in.GetKind() {
	case wire.RaftCall_APPEND:
		g.noteAlive(in.GetTerm())
		request := &raft.AppendEntriesRequest{RPCHeader: header, Term: in.GetTerm(),
			PrevLogEntry: in.GetLastIndex(), PrevLogTerm: in.GetLastTerm(), LeaderCommitIndex: g.toApply(in)}
		for i, entry := range in.GetEntries() {
			if raft.LogType(entry.GetType()) == raft.LogCommand && !intact(entry.GetData()) {
				return nil, errors.New("the checksum of an entry does not match") // its sender's damage stays there
			}
			request.Entries = append(request.Entries, &raft.Log{Index: in.GetLastIndex() + 1 + uint64(i),
				Term: entry.GetTerm(), Type: raft.LogType(entry.GetType()), Data: entry.GetData()})
		}
		answer, err := ask[raft.AppendEntriesResponse](g, raft.RPC{Command: request})
		return &wire.RaftReply{Term: answer.Term, Yes: answer.Success, LastIndex: answer.LastLog, RetryAtOnce: answer.NoRetryBackoff}, err
	case wire.RaftCall_PRE_VOTE:
		if g.judgeInVacancy(in, &header) {
			return &wire.RaftReply{Term: in.GetTerm()}, nil
		}
		answer, err := ask[raft.RequestPreVoteResponse](g, raft.RPC{Command: &raft.RequestPreVoteRequest{RPCHeader: header,
			Term: in.GetTerm(), LastLogIndex: in.GetLastIndex(), LastLogTerm: in.GetLastTerm()}})
		return &wire.RaftReply{Term: answer.Term, Yes: answer.Granted}, err
	case wire.RaftCall_VOTE:
		answer, err := ask[raft.RequestVoteResponse](g, raft.RPC{Command: &raft.RequestVoteRequest{RPCHeader: header,
			Term: in.GetTerm(), LastLogIndex: in.GetLastIndex(), LastLogTerm: in.GetLastTerm(), LeadershipTransfer: in.GetInvited()}})
		return &wire.RaftReply{Term: answer.Term, Yes: answer.Granted}, err
	case wire.RaftCall_TIMEOUT_NOW:
		return &wire.RaftReply{}, g.timeoutNow(in.from, header)
	case wire.RaftCall_SNAPSHOT:
		snapshot := in.GetSnapshot()
		return g.install(&raft.InstallSnapshotRequest{RPCHeader: header, Term: in.GetTerm(),
			LastLogIndex: in.GetLastIndex(), LastLogTerm: in.GetLastTerm(), SnapshotVersion: raft.SnapshotVersion(snapshot.GetVersion()),
			Size: snapshot.GetSize(), Configuration: snapshot.GetConfiguration(), ConfigurationIndex: snapshot.GetConfigurationIndex()}, in.body)
	default:
		return nil, fmt.Errorf("a call of kind %d is unknown here", in.GetKind())
	}
}

// toApply is the commit index to act on now, or 0. While entries keep coming, a follower applies
// them in bursts: that is cheaper, and nobody waits for its state. The leader repeats the index.
func (g *Group) toApply(in incoming) uint64 {
	few := in.GetCommitted() < g.raft.CommitIndex()+burstEntries
	if in.GetCommitted() == 0 || len(in.GetEntries()) > 0 && few && time.Since(g.lastBurst) < burstInterval {
		return 0
	}
	g.lastBurst = time.Now()
	return in.GetCommitted()
}

// ask has the library handle a call, and waits for its answer.
func ask[Answer any](g *Group, call raft.RPC) (answer Answer, _ error) {
	answers := make(chan raft.RPCResponse, 1) // its own, so that the library never blocks on it
	call.RespChan = answers
	select {
	case g.transport.consumer <- call:
	case <-g.life.Done():
		return answer, ErrClosed
	}
	select {
	case response := <-answers:
		if given, ok := response.Response.(*Answer); ok {
			answer = *given
		}
		return answer, response.Error
	case <-g.life.Done():
		return answer, ErrClosed
	}
}
