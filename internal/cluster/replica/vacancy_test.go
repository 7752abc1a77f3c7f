package replica

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/internal/wire"
)

const vacantTerm = 9

// hear returns the reply to a call that has waited its turn.
func (s *scripted) hear(from Member, call *wire.RaftCall) (reply *wire.RaftReply) {
	s.inTurn(func() {
		var err error
		if reply, err = s.handle(incoming{from: from, RaftCall: call}); err != nil {
			s.t.Error(err)
		}
	})
	synctest.Wait()
	return reply
}

// loseLeader has the replica follow n2, and then gives it the hint.
func (s *scripted) loseLeader() {
	s.hear(s.members[1], &wire.RaftCall{Term: vacantTerm})
	s.inTurn(func() { s.noteGone(s.members[1]) })
	synctest.Wait()
}

func TestAHintStartsAnElectionOnlyOnceTheOtherVoterAgrees(t *testing.T) {
	for name, third := range map[string]script{
		"it is down":            refuse,
		"it is silent":          func(string, *wire.RaftCall) *wire.RaftReply { return nil },
		"it still has a leader": func(_ string, call *wire.RaftCall) *wire.RaftReply { return &wire.RaftReply{Term: call.GetTerm()} },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScripted(t, third)
				s.loseLeader()
				if time.Sleep(s.config.ElectionTimeout / 10); s.raft.CurrentTerm() != vacantTerm || s.Leader() != "n2" {
					t.Fatalf("by itself it has gone on to term %d, and follows %q", s.raft.CurrentTerm(), s.Leader())
				}
				s.play(agree)
				if time.Sleep(s.config.ElectionTimeout / 2); !s.Leading() {
					t.Error("it waits for the time-out")
				}
			})
		})
	}
}

func TestALeaderThatIsHeardAgainTakesTheHintBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		s.loseLeader()
		s.hear(s.members[1], &wire.RaftCall{Term: vacantTerm})
		s.play(agree)
		if s.hear(s.members[2], &wire.RaftCall{Kind: wire.RaftCall_PRE_VOTE, Term: vacantTerm + 1, LastIndex: 100, LastTerm: vacantTerm}).GetYes() {
			t.Error("it grants a pre-vote")
		}
		if time.Sleep(s.config.ElectionTimeout / 2); s.raft.CurrentTerm() != vacantTerm {
			t.Error("it has stood for election")
		}
	})
}

func TestInAVacancyOnlyTheBestCandidateIsGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		index, term := s.lastEntry()
		granted := func(node string, index uint64) bool {
			return s.hear(Member{Node: node, Directory: "d"}, &wire.RaftCall{Kind: wire.RaftCall_PRE_VOTE, Term: vacantTerm + 1, LastIndex: index, LastTerm: term}).GetYes()
		}
		s.hear(s.members[1], &wire.RaftCall{Term: vacantTerm})
		if s.inTurn(func() { s.noteGone(s.members[2]) }); granted("n3", index+1) {
			t.Error("the death of a follower has made a vacancy")
		}
		s.loseLeader()
		for _, each := range []struct {
			node  string
			index uint64
			want  bool
		}{{"n0", index - 1, false}, {"n0", index, true}, {"n3", index, false}, {"n3", index + 1, true}} {
			if granted(each.node, each.index) != each.want {
				t.Errorf("n1 has entry %d, and its answer to %s with entry %d is not %v", index, each.node, each.index, each.want)
			}
		}
	})
}

func TestOnlyARefusalIsAHint(t *testing.T) {
	after := func(wait time.Duration) Dial {
		return func(context.Context, string) (net.Conn, error) {
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, far) }() // it ends with the connection
			time.AfterFunc(wait, func() { _ = far.Close() })
			return near, nil
		}
	}
	for name, each := range map[string]struct {
		dial Dial
		want bool
	}{
		"a closed port":              {func(context.Context, string) (net.Conn, error) { return nil, errors.New("refused") }, true},
		"a proxy to a closed port":   {after(time.Millisecond), true},
		"a host that is silent":      {func(ctx context.Context, _ string) (net.Conn, error) { <-ctx.Done(); return nil, ctx.Err() }, false},
		"a node too busy to read it": {after(greetingTimeout), false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := NewNetwork("c", Member{Node: "n1"}, each.dial, nil)
				defer n.Close()
				if n.refuses(Member{Node: "n2"}) != each.want {
					t.Errorf("want %v", each.want)
				}
			})
		})
	}
}
