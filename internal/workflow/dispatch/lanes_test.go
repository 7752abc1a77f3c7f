package dispatch

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestALaneMakesEveryTryHoweverLongItHasRested(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const width = 2
		ctx, end := context.WithCancel(t.Context())
		term := &Tries{Context: ctx, Lanes: NewLanes(width)}
		var made atomic.Int64
		// This keeps a worker, and so the lane, while the other comes and goes.
		term.Go("a", func() { <-ctx.Done() })
		for _, rest := range []time.Duration{0, linger / 2, linger, linger, 2 * linger, 0, linger} {
			time.Sleep(rest)
			for range 3 {
				term.Go("a", func() { made.Add(1) })
			}
			if synctest.Wait(); made.Swap(0) != 3 {
				t.Errorf("after a rest of %v, a try was not made at once", rest)
			}
		}
		term.Go("a", func() { <-ctx.Done() })
		term.Go("a", func() { t.Error("a try was made in a full lane, or after its term") })
		synctest.Wait()
		end()
		time.Sleep(2 * linger)
	})
}
