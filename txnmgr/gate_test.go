package txnmgr

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

func closingVote(participant string) *wire.Vote {
	return &wire.Vote{Attempt: &wire.Id{High: 1}, Close: true, Votes: []*wire.BranchVote{{Participant: participant}}}
}

func TestReadersThatNeverReleaseLeaveTheWritersHalfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gate
		const span = time.Minute
		start := time.Now()
		for reader := range uint64(5) {
			go func() {
				for id := reader << 32; time.Since(start) < span && g.hold(t.Context(), &wire.Hold{Id: id, Resources: []string{"db"}}) == nil; id++ {
					time.Sleep(time.Duration(1+reader) * 70 * time.Millisecond)
				}
			}()
		}
		var waited, longest time.Duration
		for ; time.Since(start) < span; time.Sleep(time.Millisecond) {
			came := time.Now()
			if err := g.pass(t.Context(), closingVote("other")); err != nil || time.Since(came) > 0 {
				t.Fatalf("a vote in another database waits for %v: %v", time.Since(came), err)
			}
			if err := g.pass(t.Context(), closingVote("db")); err != nil || time.Since(came) > 0 && !g.keeps(fsm.ID{High: 1}) {
				t.Fatalf("recovery may abort a vote that has waited: %v", err)
			}
			waited, longest = waited+time.Since(came), max(longest, time.Since(came))
		}
		if longest > api.MaxHold || waited > span/2+api.MaxHold || waited < span/3 {
			t.Errorf("the votes have waited for %v, and %v at most", waited, longest)
		}
		if time.Sleep(time.Minute); g.keeps(fsm.ID{High: 1}) {
			t.Error("the gate keeps an attempt for good")
		}
	})
}

func TestARoundEndsWithItsLastRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gate
		if err := g.hold(t.Context(), &wire.Hold{Id: 1, Resources: []string{"db"}}); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		time.AfterFunc(time.Millisecond, func() { g.release(2) })
		time.AfterFunc(5*time.Millisecond, func() { g.release(1) })
		if err := g.pass(t.Context(), closingVote("db")); err != nil || time.Since(start) != 5*time.Millisecond {
			t.Errorf("the vote has waited for %v: %v", time.Since(start), err)
		}
	})
}
