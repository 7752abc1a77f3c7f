package replica

import (
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

func TestAFollowerAppliesInBurstsAndLeavesNothingBehind(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes[0]) // the test plays its leader
	follower := c.nodes[0].group.Load()
	var last raft.Log
	last.Index, _ = follower.store.LastIndex()
	c.must(follower.store.GetLog(last.Index, &last))
	term, notYet := last.Term+1, time.Now().Add(time.Hour)

	for _, step := range []struct {
		what      string
		entries   int
		lastBurst time.Time
		behind    uint64
	}{
		{"an entry long after a burst", 1, time.Time{}, 0},
		{"too few entries for a burst", burstEntries - 1, notYet, burstEntries - 1},
		{"the entry that fills a burst", 1, notYet, 0},
		{"the last entry for a while", 1, notYet, 1},
		{"the leader repeats the index", 0, notYet, 0},
	} {
		committed := last.Index + uint64(step.entries)
		follower.lastBurst = step.lastBurst
		reply, err := follower.handle(incoming{from: c.members[1], RaftCall: &wire.RaftCall{
			Term: term, LastIndex: last.Index, LastTerm: last.Term, Committed: committed,
			Entries: slices.Repeat([]*wire.RaftCall_Entry{{Term: term, Type: uint32(raft.LogNoop)}}, step.entries)}})
		c.must(err)
		if behind := committed - follower.Applied(); !reply.GetYes() || behind != step.behind {
			t.Fatalf("%s: the reply is %v, and the follower is %d behind, not %d", step.what, reply, behind, step.behind)
		}
		last = raft.Log{Index: committed, Term: term}
	}
}
