package replica

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/internal/wire"
)

// nearAndFar runs a test without a pipeline, and with one.
func nearAndFar(t *testing.T, test func(s *scripted, play func(script), trip time.Duration)) {
	t.Helper()
	for name, trip := range map[string]time.Duration{"near": 0, "far": testTrip} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				delayed := func(answer script) script { return after(t.Context(), trip, answer) }
				s := newScripted(t, delayed(agree))
				s.lead()
				time.Sleep(2 * s.config.ElectionTimeout) // until the followers know of the commit
				test(s, func(next script) { s.play(delayed(next)) }, trip)
			})
		})
	}
}

func TestAnIdleLeaderSendsOnlyHeartbeatsAndWakesAtOnce(t *testing.T) {
	nearAndFar(t, func(s *scripted, play func(script), trip time.Duration) {
		var beats, others atomic.Int64
		play(func(to string, call *wire.RaftCall) *wire.RaftReply {
			if isHeartbeat(call) {
				beats.Add(1)
			} else {
				others.Add(1)
			}
			return agree(to, call)
		})
		const timeouts = 20
		time.Sleep(timeouts * s.config.ElectionTimeout)
		if each := beats.Load() / 2; others.Load() > 0 || each < timeouts*beatsPerTimeout-2 || each > timeouts*beatsPerTimeout+2 {
			s.t.Errorf("each follower got %d heartbeats, and both %d other calls", each, others.Load())
		}
		if took := s.stream(1, 0)(); took != trip {
			s.t.Errorf("the next write took %v", took)
		}
	})
}

func TestAnIdleLeaderLearnsOfALaterTerm(t *testing.T) {
	nearAndFar(t, func(s *scripted, play func(script), _ time.Duration) {
		term := s.raft.CurrentTerm()
		play(func(string, *wire.RaftCall) *wire.RaftReply { return &wire.RaftReply{Term: term + 1} })
		if time.Sleep(s.config.ElectionTimeout); s.leads(term) {
			s.t.Error("it leads still")
		}
	})
}

func TestAnIdleLeaderRepeatsItsCommitIndexOverANewLink(t *testing.T) {
	nearAndFar(t, func(s *scripted, play func(script), _ time.Duration) {
		var told atomic.Uint64
		play(func(to string, call *wire.RaftCall) *wire.RaftReply {
			if to == "n2" && !isHeartbeat(call) {
				told.Store(call.GetCommitted())
			}
			return agree(to, call)
		})
		s.config.Network.link(lane{to: s.members[1]}).End(errors.New("n2 has restarted"))
		if time.Sleep(s.config.ElectionTimeout); told.Load() != s.Committed() {
			s.t.Errorf("n2 was told of entry %d, not %d", told.Load(), s.Committed())
		}
	})
}
