package replica

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/decree/decree/internal/wire"
)

func TestAReplicaThatHasGoneBackIsToldByAPeer(t *testing.T) {
	for _, role := range []string{"leader", "follower"} {
		t.Run(role, func(t *testing.T) {
			c := newTrio(t)
			c.start(c.nodes[:2]...)
			victim := c.put("first")
			other := c.others(victim)[0]
			if role == "follower" {
				victim, other = other, victim
			}
			// The copy is of the same term, so only the entries tell.
			copied := t.TempDir()
			c.must(victim.group.Load().store.disk.Checkpoint())
			c.must(os.CopyFS(copied, os.DirFS(victim.dir)))
			c.put("second")
			c.put("third")
			c.stop(c.nodes...)

			victim.dir = copied
			victim.mayFail.Store(true)
			c.start(victim, other)
			if err := c.failure(victim); !errors.Is(err, ErrNoTrace) || !strings.Contains(err.Error(), other.Node+" has seen it") {
				t.Errorf("it stops with %v", err)
			}
		})
	}
}

func TestAVoteIsWitnessed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, func(to string, call *wire.RaftCall) *wire.RaftReply {
			if call.GetKind() == wire.RaftCall_APPEND {
				return refuse(to, call)
			}
			return agree(to, call)
		})
		s.until("it has a vote", func() bool { return s.seen(s.members[1]).GetVoted() })
		if seen := s.seen(s.members[1]); seen.GetTerm() != 2 || seen.GetIndex() != 0 {
			t.Errorf("it has seen %v", seen)
		}
		if err := s.store.confront("n2", &wire.Progress{Term: 1, Voted: true}); !errors.Is(err, ErrDamaged) {
			t.Errorf("a forgotten vote gave %v", err)
		}
	})
}

func TestAnAppliedEntryIsNeverOverwritten(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes[:2]...)
	leader := c.put("key")
	leader.mayFail.Store(true)
	group := leader.group.Load()
	if err := group.store.DeleteRange(group.applier.position(), 100); !strings.Contains(fmt.Sprint(err), "which was committed") {
		t.Errorf("got %v", err)
	}
}

func TestReplicasHashTheSameEntry(t *testing.T) {
	c := newTrio(t)
	c.start(c.nodes...)
	leader := c.put("key")
	// As if a bit had flipped in its memory.
	odd := c.others(leader)[0]
	c.until("it has the key", func() bool { return odd.has("key") })
	_, err := odd.state.Apply([]*wire.Command{c.write("stray")})
	c.must(err)
	c.until("the request is logged", func() bool { return c.put("key").group.Load().RequestDigests(t.Context()) == nil })
	c.put("later")
	digests := map[*trioNode]*wire.Digest{}
	c.until("all have hashed one entry", func() bool {
		for _, n := range c.nodes {
			digests[n] = n.group.Load().LatestDigest()
		}
		return !slices.ContainsFunc(c.nodes, func(n *trioNode) bool { return digests[n] == nil || digests[n].GetIndex() != digests[odd].GetIndex() })
	})
	if sound := c.others(odd); digests[sound[0]].GetHash() != digests[sound[1]].GetHash() || digests[odd].GetHash() == digests[sound[0]].GetHash() {
		t.Errorf("the odd one has %v, of %v", digests[odd], digests)
	}
}
