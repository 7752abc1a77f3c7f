package replica

import (
	"context"
	"net"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

func TestACallReachesOnlyTheReplicaThatItNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, from := newScripted(t, refuse), Member{"n2", "d", 7}
		dial := func(context.Context, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				if _, err := far.Read(make([]byte, 1)); err == nil {
					s.config.Network.Accept(far)
				}
			}()
			return near, nil
		}
		for _, each := range []struct {
			cluster string
			to      Member
			reaches bool
		}{
			{"other", s.self, false}, {"c", Member{"n3", "d", 0}, false}, {"c", Member{"n1", "former", 0}, false}, {"c", Member{"n1", "d", 3}, false},
			{"c", s.self, true},
		} {
			network := NewNetwork(each.cluster, from, dial, s.store.disk)
			caller := &Group{config: Config{Group: "g", Network: network}, self: from, store: s.store, life: t.Context()}
			_, err := transport{group: caller}.call(each.to.id(), &wire.RaftCall{Term: 2})
			if network.Close(); (err == nil) != each.reaches || (s.seen(from) != nil) != each.reaches {
				t.Errorf("%+v: it has seen %v: %v", each, s.seen(from), err)
			}
		}
	})
}

func TestACandidatesLogTravelsWithItsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan *wire.RaftCall, 2)
		s := newScripted(t, func(_ string, call *wire.RaftCall) *wire.RaftReply { sent <- call; return &wire.RaftReply{Term: 9} })
		var preVote raft.RequestPreVoteResponse
		var vote raft.RequestVoteResponse
		s.must(s.transport.RequestPreVote("n2/d", "", &raft.RequestPreVoteRequest{Term: 5, LastLogIndex: 4, LastLogTerm: 3}, &preVote))
		s.must(s.transport.RequestVote("n2/d", "", &raft.RequestVoteRequest{Term: 5, LastLogIndex: 4, LastLogTerm: 3}, &vote))
		if preVote.Granted || vote.Granted || preVote.Term != 9 || vote.Term != 9 {
			t.Errorf("refusals in term 9 became %+v and %+v", preVote, vote)
		}
		for _, kind := range []wire.RaftCall_Kind{wire.RaftCall_PRE_VOTE, wire.RaftCall_VOTE} {
			if call := <-sent; !proto.Equal(call, &wire.RaftCall{Id: call.GetId(), Run: call.GetRun(), Group: "g", Kind: kind, Term: 5, LastIndex: 4, LastTerm: 3}) {
				t.Errorf("it sent %v", call)
			}
			for _, log := range []struct {
				index, term uint64
				granted     bool
			}{{1, 1, false}, {9, 0, false}, {2, 1, true}} {
				reply, err := s.handle(incoming{from: s.members[1], RaftCall: &wire.RaftCall{Kind: kind, Term: 5, LastIndex: log.index, LastTerm: log.term}})
				if err != nil || reply.GetYes() != log.granted {
					t.Errorf("%v for %+v: got %v, %v", kind, log, reply, err)
				}
			}
		}
		if reply, err := s.handle(incoming{from: s.members[2], RaftCall: &wire.RaftCall{Kind: wire.RaftCall_VOTE, Term: 5, LastIndex: 2, LastTerm: 1}}); reply.GetYes() {
			t.Errorf("a second candidate in the term got %v, %v", reply, err)
		}
	})
}
