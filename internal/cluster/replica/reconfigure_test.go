package replica

import (
	"testing"

	"github.com/hashicorp/raft"
)

func TestAGroupThatShrinksToOneSyncsBeforeItCommits(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	last := c.others(c.put("first"))[0]
	c.reconfigure(last)
	c.stop(c.others(last)...)
	c.put("alone")
	c.stop(last)
	c.start(last)
	if !c.put("later").has("alone") {
		t.Error("a write that was acknowledged is gone")
	}
}

// A replica that missed a change still takes the node for a voter, which has forgotten all since.
func TestANewMemberDoesNotVoteForItsPredecessor(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	c.put("first")
	stale, replaced := c.nodes[0], c.nodes[2]
	predecessor := replaced.Member
	c.replace(replaced, 7)
	var answer raft.RequestVoteResponse
	ask := func(to Member) error {
		return stale.group.Load().transport.RequestVote(to.id(), "", &raft.RequestVoteRequest{Term: 2}, &answer)
	}
	c.until("the new member answers", func() bool { return ask(replaced.Member) == nil })
	if err := ask(predecessor); err == nil {
		t.Errorf("it answered %+v", answer)
	}
	c.reconfigure(c.nodes...)
	c.stop(stale)
	c.put("later")
	c.until("the new member has all", func() bool { return replaced.has("first") && replaced.has("later") })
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
		_, _ = leader.group.Load().Reconfigure(t.Context(), []Member{leader.Member, down.Member, absent})
	}
	for range 3 {
		leader := c.put("key")
		_, _ = leader.group.Load().Reconfigure(t.Context(), []Member{leader.Member, down.Member})
	}
	voters := c.put("still").group.Load().configuration().members(raft.Voter)
	if len(voters) != len(c.members) || len(without(voters, c.members...)) > 0 {
		t.Errorf("the voters are %v", voters)
	}
}
