package replica

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const testTrip = 80 * time.Millisecond

func afterATrip(ctx context.Context, answer script) script { return after(ctx, testTrip, answer) }

func after(ctx context.Context, trip time.Duration, answer script) script {
	return func(to string, call *wire.RaftCall) *wire.RaftReply {
		pace.Pause(ctx, trip)
		return answer(to, call)
	}
}

// stream proposes writes at an interval, and returns a wait for the longest that one takes.
func (s *scripted) stream(count int, interval time.Duration) (longest func() time.Duration) {
	var writers sync.WaitGroup
	var mu sync.Mutex
	var most time.Duration
	for range count {
		command, began := s.write("key"), time.Now()
		writers.Go(func() {
			if _, err := s.Propose(s.t.Context(), command); err != nil {
				s.t.Error(err)
			}
			mu.Lock()
			defer mu.Unlock()
			most = max(most, time.Since(began))
		})
		time.Sleep(interval)
	}
	return func() time.Duration { writers.Wait(); return most }
}

func TestAWriteWaitsForNoEarlierEntryWhenTheMajorityIsDistant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, afterATrip(t.Context(), agree))
		s.lead()
		if longest := s.stream(100, 3*time.Millisecond)(); longest > testTrip+testTrip/entriesPerTrip {
			t.Errorf("a write took %v, and a round trip takes %v", longest, testTrip)
		}
	})
}

func TestWritesShareAnEntryWhenAMajorityIsNearButBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, agree)
		s.lead()
		s.play(afterATrip(t.Context(), agree))
		before := s.raft.LastIndex()
		s.stream(20, 3*time.Millisecond)()
		if entries := s.raft.LastIndex() - before; entries > 3 {
			t.Errorf("the writes of one round took %d entries", entries)
		}
	})
}

func TestAFollowerThatStallsIsSentLittleAndThenCatchesUpAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, afterATrip(t.Context(), agree))
		s.lead()
		before, resume := s.raft.LastIndex(), make(chan struct{})
		var sent atomic.Uint64
		s.play(afterATrip(t.Context(), func(to string, call *wire.RaftCall) *wire.RaftReply {
			reply := agree(to, call)
			if to == "n3" && !isHeartbeat(call) {
				sent.Store(reply.GetLastIndex())
				<-resume
			}
			return reply
		}))
		const appends = 12
		s.stream(appends*entriesPerAppend, testTrip/entriesPerTrip)()
		if unanswered := sent.Load() - before; unanswered >= minTrailingEntries {
			t.Errorf("%d entries have no reply, and the follower's log may keep only %d", unanswered, minTrailingEntries)
		}
		close(resume)
		time.Sleep((appends + 3) * testTrip)
		if sent.Load() != s.raft.LastIndex() {
			t.Errorf("the follower has got %d of %d entries", sent.Load(), s.raft.LastIndex())
		}
	})
}

func TestAPipelineCountsNothingBehindAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, afterATrip(t.Context(), agree))
		s.lead()
		lost := s.raft.LastIndex() + 1
		s.play(afterATrip(t.Context(), func(to string, call *wire.RaftCall) *wire.RaftReply {
			if call.GetLastIndex() < lost && len(call.GetEntries()) > 0 {
				return refuse(to, call)
			}
			return agree(to, call)
		}))
		done := s.stream(5, testTrip/entriesPerTrip)
		if time.Sleep(4 * testTrip); s.Committed() >= lost {
			t.Errorf("entry %d is committed, which no follower has taken", lost)
		}
		s.play(afterATrip(t.Context(), agree))
		done()
	})
}

func TestAFreezeWaitsForEveryEntryInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, afterATrip(t.Context(), agree))
		s.lead()
		var writing sync.WaitGroup
		defer writing.Wait()
		writing.Go(func() { s.stream(100, 3*time.Millisecond)() })
		frozen, err := s.Freeze(t.Context())
		s.must(err)
		defer frozen.Discard()
		s.must(frozen.Seal(t.Context()))
	})
}

func TestAnEntryThatAPipelineHasLostIsSentAgainAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const trip = 2 * farAway
		s := newScripted(t, after(t.Context(), trip, agree))
		s.lead()
		var failed sync.Map
		s.play(after(t.Context(), trip, func(to string, call *wire.RaftCall) *wire.RaftReply {
			if len(call.GetEntries()) > 0 {
				if _, again := failed.LoadOrStore(to, true); !again {
					return &wire.RaftReply{Failure: "busy"}
				}
			}
			return agree(to, call)
		}))
		if took := s.stream(1, 0)(); took > 3*trip {
			t.Errorf("the write took %v", took)
		}
	})
}

func TestAReplyThatIsReadAfterCloseLeavesTheDiskAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, agree)
		s.lead()
		peer := s.members[1]
		before := s.seen(peer).GetIndex()
		await := s.transport.send(peer.id(), false, &wire.RaftCall{Kind: wire.RaftCall_APPEND, Term: s.raft.CurrentTerm(), LastIndex: before + 1})
		synctest.Wait()
		s.must(s.Close())
		if _, err := await(t.Context()); !errors.Is(err, ErrClosed) || s.seen(peer).GetIndex() != before {
			t.Errorf("the reply gave %v, and took the record of its sender from %d to %d", err, before, s.seen(peer).GetIndex())
		}
	})
}
