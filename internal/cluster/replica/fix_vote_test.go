package replica

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

func TestAVoteIsStoredWholeOrNotAtAll(t *testing.T) {
	c := newTrio(t)
	n := c.nodes[0]
	c.start(n) // alone it wins no pre-vote, and so casts no vote of its own
	s := n.group.Load().store
	c.must(errors.Join(s.SetUint64([]byte(voteTermKey), 7), s.Set([]byte(voteCandidateKey), []byte("n2")), s.SetUint64([]byte(voteTermKey), 8)))
	c.stop(n)
	c.start(n)
	if term, candidate, err := n.group.Load().store.log.get(voteCandidateKey); err != nil || term != 7 || string(candidate) != "n2" {
		t.Errorf("the vote is for %s in term %d: %v", candidate, term, err)
	}

	// The keys are the library's own.
	c.start(c.others(n)...)
	group := c.put("key").group.Load()
	if term, candidate, err := group.store.log.get(voteCandidateKey); err != nil || term == 0 || string(candidate) != string(group.transport.LocalAddr()) {
		t.Errorf("the leader's vote is for %s in term %d: %v", candidate, term, err)
	}
}

func TestACandidateThatJoinedMeanwhileGetsAVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		for _, kind := range []wire.RaftCall_Kind{wire.RaftCall_PRE_VOTE, wire.RaftCall_VOTE} {
			reply, err := s.handle(incoming{from: Member{Node: "n4", Directory: "d"}, RaftCall: &wire.RaftCall{Kind: kind, Term: 9, LastIndex: 9, LastTerm: 8}})
			if !reply.GetYes() {
				t.Errorf("%v gave %v, %v", kind, reply, err)
			}
		}
		// It is still one vote in a term.
		if reply, _ := s.handle(incoming{from: s.members[1], RaftCall: &wire.RaftCall{Kind: wire.RaftCall_VOTE, Term: 9, LastIndex: 9, LastTerm: 8}}); reply.GetYes() {
			t.Error("it voted twice")
		}
	})
}

func TestAReplicaThatWasRemovedDoesNotStand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, agree)
		leader := s.members[1]
		rest := raft.Configuration{Servers: []raft.Server{{ID: leader.id(), Address: leader.address()}}}
		reply, err := s.handle(incoming{from: leader, RaftCall: &wire.RaftCall{Term: 9, LastIndex: 1, LastTerm: 1,
			Entries: []*wire.RaftCall_Entry{{Term: 9, Type: uint32(raft.LogConfiguration), Data: raft.EncodeConfiguration(rest)}}}})
		if !reply.GetYes() {
			t.Fatal(reply, err)
		}
		_, err = s.handle(incoming{from: leader, RaftCall: &wire.RaftCall{Kind: wire.RaftCall_TIMEOUT_NOW}})
		if synctest.Wait(); err == nil || s.raft.CurrentTerm() != 9 {
			t.Errorf("asked to take over, it is %v in term %d: %v", s.raft.State(), s.raft.CurrentTerm(), err)
		}
		// As one that was a candidate already would.
		var vote raft.RequestVoteResponse
		if err := s.transport.RequestVote(leader.id(), leader.address(), &raft.RequestVoteRequest{Term: 10}, &vote); vote.Granted || err == nil {
			t.Errorf("it got a vote: %v", err)
		}
	})
}
