package replica

import (
	"context"
	"testing"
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
	c.steer(voters...)
	c.reseat(learner, 7)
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
