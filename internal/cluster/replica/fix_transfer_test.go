package replica

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/decree/decree/internal/wire"
)

func TestLeadershipGoesWhereItIsWantedAndStaysIfThatIsDown(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	for _, wanted := range c.nodes {
		c.preferred.Store(wanted)
		c.until(wanted.Node+" leads", func() bool { return c.put("key") == wanted })
	}
	c.stop(c.nodes[2])
	if !c.put("later").has("key") {
		t.Error("a write is lost")
	}
}

func TestATransferWaitsForTheWholeLogAndOneThatFailsHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, agree)
		s.lead()
		for behind, want := range []bool{true, false} {
			var asked atomic.Bool
			s.play(func(to string, call *wire.RaftCall) *wire.RaftReply {
				reply := agree(to, call)
				if isHeartbeat(call) {
					reply.LastIndex = s.raft.LastIndex() - uint64(behind)
				} else if call.GetKind() == wire.RaftCall_TIMEOUT_NOW {
					asked.Store(true) // but it never stands
				}
				return reply
			})
			if s.transferLeadership(s.members[1]) || asked.Load() != want {
				t.Errorf("a target that is %d behind: asked is %v", behind, asked.Load())
			}
			_, err := s.Propose(t.Context(), s.write("key"))
			s.must(err)
		}
	})
}

func TestOnlyThePresentLeaderStartsAnElection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		leader, former := s.members[1], s.members[2]
		_, err := s.handle(incoming{from: leader, RaftCall: &wire.RaftCall{Term: 9}})
		s.must(err)
		for i, from := range []Member{former, leader} {
			_, err := s.handle(incoming{from: from, RaftCall: &wire.RaftCall{Kind: wire.RaftCall_TIMEOUT_NOW}})
			if synctest.Wait(); s.raft.CurrentTerm() != 9+uint64(i) {
				t.Errorf("after a request of %s the term is %d: %v", from.Node, s.raft.CurrentTerm(), err)
			}
		}
	})
}
