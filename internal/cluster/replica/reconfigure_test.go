package replica

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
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

func TestEachStepOfAChangeKeepsAMajorityThatAnswers(t *testing.T) {
	// A step is the voters that it leaves, and then the learners. The last of a change that ends is "settled".
	for _, each := range []struct{ wanted, down, lagging, steps string }{
		{"1 2 4", "", "", "123+4 1234+ 124+ settled"},
		{"1 2 4", "n3", "", "123+4 12+4 124+ settled"},
		{"1 2 4", "", "n4", "123+4 123+4 123+4"},
		{"1 2 4", "n3", "n4", "123+4 123+4 123+4"},
		{"1 2 3 4 5", "", "n4", "123+4 123+45 1235+4 1235+4"},
		{"1 2", "n2", "", "123+ 123+"},
		{"1", "n3", "", "12+ 1+ settled"},
		{"1 2 3", "n2 n3", "", "123+"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newScripted(t, agree)
			s.lead()
			s.play(func(to string, call *wire.RaftCall) *wire.RaftReply {
				reply := agree(to, call)
				if strings.Contains(each.down, to) {
					return refuse(to, call)
				} else if isHeartbeat(call) && to != each.lagging {
					reply.LastIndex = 1000
				}
				return reply
			})
			var wanted []Member
			for number := range strings.FieldsSeq(each.wanted) {
				wanted = append(wanted, Member{Node: "n" + number, Directory: "d"})
			}
			var steps []string
			for range strings.FieldsSeq(each.steps) {
				step := "settled"
				if settled, _ := s.Reconfigure(t.Context(), wanted); !settled {
					c := s.configuration()
					step = strings.NewReplacer("n", "", ", ", "").Replace(names(c.members(raft.Voter)) + "+" + names(c.members(raft.Nonvoter)))
				}
				if steps = append(steps, step); s.HasVoters(wanted) != (step == "settled" || step == strings.ReplaceAll(each.wanted, " ", "")+"+") {
					t.Errorf("%+v: at %s it has the voters: %t", each, step, s.HasVoters(wanted))
				}
			}
			if got := strings.Join(steps, " "); got != each.steps {
				t.Errorf("%+v: it took %s", each, got)
			}
		})
	}
}
