package replica

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

func TestARemovalThatIsCutShortBlocksNoMajority(t *testing.T) {
	c := newReplicas(t, 4)
	c.start(c.nodes...)
	var leader *trioNode
	c.until("a removal is logged that only the one removed could hear of", func() bool {
		leader = c.put("first")
		group, removed, rest := leader.group.Load(), c.others(leader)[0], c.others(leader)[1:]
		c.stop(rest...)
		_ = group.await(group.raft.RemoveServer(removed.id(), 0, 0))
		logged := !group.configuration().has(removed.id())
		c.stop(leader)
		if c.start(rest...); !logged {
			c.start(leader)
		}
		return logged
	})
	if !c.put("later").has("first") {
		t.Error("a write that was acknowledged is gone")
	}
}

func TestALearnerHasOnlyWhatIsCommitted(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	learner, voters := c.nodes[2], c.nodes[:2]
	c.reconfigure(voters...)
	c.replace(learner, 7)
	c.until("the learner is taken in", func() bool {
		group := c.put("first").group.Load()
		return group.await(group.raft.AddNonvoter(learner.id(), learner.address(), 0, 0)) == nil
	})
	c.until("it follows", func() bool { return learner.has("first") })

	var group *Group
	c.until("an entry is logged that no majority has", func() bool {
		leader := c.put("second")
		group = leader.group.Load()
		c.until("the learner has caught up", func() bool { return learner.group.Load().raft.LastIndex() >= group.raft.CommitIndex() })
		follower := c.others(leader)[0]
		c.stop(follower)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		_, _ = group.Propose(ctx, c.write("undecided")) // ends with the leadership
		if group.raft.LastIndex() > group.raft.CommitIndex() {
			return true
		}
		c.start(follower)
		return false
	})
	if has, committed := learner.group.Load().raft.LastIndex(), group.raft.CommitIndex(); has > committed {
		t.Errorf("the learner's log ends at %d, but only %d entries are committed", has, committed)
	}
}

func TestAReplicaThatNoLongerLeadsSendsNoAppend(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	others := c.others(c.put("key"))
	sender := others[0].group.Load()
	request := &raft.AppendEntriesRequest{Term: sender.raft.CurrentTerm() - 1, PrevLogEntry: 1, PrevLogTerm: 1}
	if err := sender.transport.AppendEntries(others[1].id(), "", request, &raft.AppendEntriesResponse{}); !errors.Is(err, ErrNotLeader) {
		t.Errorf("got %v", err)
	}
}

func TestHeartbeatsGoThroughTheMainLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		s.transport.SetHeartbeatHandler(func(call raft.RPC) { call.Respond(nil, errors.New("it took the fast path")) })
		if reply, err := s.handle(incoming{from: s.members[1], RaftCall: &wire.RaftCall{Term: 9}}); !reply.GetYes() {
			t.Errorf("got %v, %v", reply, err)
		}
	})
}

func TestAnAppendCommitsNothingPastItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, agree)
		s.lead()
		s.play(func(to string, call *wire.RaftCall) *wire.RaftReply {
			if end := call.GetLastIndex() + uint64(len(call.GetEntries())); call.GetCommitted() > end {
				t.Errorf("an append that ends at %d commits %d", end, call.GetCommitted())
			}
			return agree(to, call)
		})
		request := &raft.AppendEntriesRequest{Term: s.raft.CurrentTerm(), PrevLogEntry: 1, PrevLogTerm: 1, LeaderCommitIndex: s.Committed()}
		s.must(s.transport.AppendEntries(s.members[1].id(), "", request, &raft.AppendEntriesResponse{}))
	})
}

func TestAFollowerThatReturnsCountsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		without := func(down string) script {
			return func(to string, call *wire.RaftCall) *wire.RaftReply {
				if to == down && !isHeartbeat(call) {
					return refuse(to, call)
				}
				return agree(to, call)
			}
		}
		s := newScripted(t, without("n2"))
		s.lead()
		time.Sleep(time.Minute)
		s.play(without("n3"))
		began := time.Now()
		if _, err := s.Propose(t.Context(), s.write("key")); err != nil || time.Since(began) > redialPause {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}
