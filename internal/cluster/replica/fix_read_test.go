package replica

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/decree/decree/internal/wire"
)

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
		err := group.ReadBarrier(ctx)
		c.must(ctx.Err())
		return err == nil
	})
}

func TestAnAnswerToAnEarlierHeartbeatServesNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, arrive := newScripted(t, agree), make(chan struct{})
		s.lead()
		s.play(func(to string, call *wire.RaftCall) *wire.RaftReply { <-arrive; return agree(to, call) })
		earlier, later := make(chan error, 1), make(chan error, 1)
		go func() { earlier <- s.ReadBarrier(t.Context()) }()
		synctest.Wait()

		// The peers have answered, and now go over to another leader.
		s.play(refuse)
		go func() { later <- s.ReadBarrier(t.Context()) }()
		synctest.Wait()
		close(arrive)
		if earlier, later := <-earlier, <-later; earlier != nil || !errors.Is(later, ErrNotLeader) {
			t.Errorf("the earlier read gave %v, and the later %v", earlier, later)
		}
	})
}

func TestANewLeaderServesNoReadBeforeAnEntryOfItsOwnApplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, func(to string, call *wire.RaftCall) *wire.RaftReply {
			if len(call.GetEntries()) > 0 {
				return nil
			}
			return agree(to, call)
		})
		s.until("it is elected", s.Leading)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if err := s.ReadBarrier(ctx); err == nil {
			t.Error("it read from a state that lacks its log")
		}
	})
}
