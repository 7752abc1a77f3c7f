package replica

import (
	"context"
	"testing"

	"github.com/hashicorp/raft"
)

func TestAGroupThatShrinksToOneSyncsBeforeItCommits(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	last := c.others(c.put("first"))[0]
	c.steer(last)
	c.stop(c.others(last)...)
	c.put("alone")
	c.stop(last)
	c.start(last)
	if !c.put("later").has("alone") {
		t.Error("a write that was acknowledged is gone")
	}
}

func TestAReadDoesNotWaitBehindAChangeOfMembers(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	c.until("a read follows a removal", func() bool {
		leader := c.put("key")
		group := leader.group.Load()
		if group.await(group.raft.RemoveServer(c.others(leader)[0].id(), 0, 0)) != nil {
			return false
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		err := group.Confirm(ctx)
		c.must(ctx.Err())
		return err == nil
	})
}

// A replica that missed a change still takes the node for a voter, which has forgotten all since.
func TestANewSeatDoesNotVoteForItsPredecessor(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	c.put("first")
	stale, reseated := c.nodes[0], c.nodes[2]
	predecessor := reseated.Member
	c.reseat(reseated, 7)
	var answer raft.RequestVoteResponse
	ask := func(to Member) error {
		return stale.group.Load().transport.RequestVote(to.id(), "", &raft.RequestVoteRequest{Term: 2}, &answer)
	}
	c.until("the new seat answers", func() bool { return ask(reseated.Member) == nil })
	if err := ask(predecessor); err == nil {
		t.Errorf("it answered %+v", answer)
	}
	c.steer(c.nodes...)
	c.stop(stale)
	c.put("later")
	c.until("the new seat has all", func() bool { return reseated.has("first") && reseated.has("later") })
}

func TestNoStepCountsOnAReplicaThatIsDown(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	down := c.nodes[2]
	c.stop(down)
	absent := Member{Node: down.Node, Directory: "new", Since: 3}
	for range 3 {
		// A newcomer that never catches up gets no vote, and no voter makes room for it.
		leader := c.put("key")
		_, _ = leader.group.Load().Steer(t.Context(), []Member{leader.Member, down.Member, absent})
	}
	for range 3 {
		leader := c.put("key")
		_, _ = leader.group.Load().Steer(t.Context(), []Member{leader.Member, down.Member})
	}
	voters := c.put("still").group.Load().configuration().members(raft.Voter)
	if len(voters) != len(c.members) || len(without(voters, c.members...)) > 0 {
		t.Errorf("the voters are %v", voters)
	}
}
