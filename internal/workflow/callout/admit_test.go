package callout_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestPostsThatStallMakeRoomUpToABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, answers := newCaller(t, 3), make(chan struct{})
		defer close(answers)
		var admitted atomic.Int64
		post := func(address string) {
			if done, err := c.Admit(t.Context(), address); err == nil {
				admitted.Add(1)
				<-answers
				done()
			}
		}
		expect := func(after time.Duration, want int64) {
			t.Helper()
			time.Sleep(after)
			if synctest.Wait(); admitted.Load() != want {
				t.Errorf("after another %v, %d were admitted, not %d", after, admitted.Load(), want)
			}
		}
		for range 100 {
			go post("http://localhost:1/events")
		}
		expect(0, 3)
		answers <- struct{}{}
		expect(0, 4)
		expect(200*time.Millisecond, 7)
		expect(time.Minute, 25)
		answers <- struct{}{}
		expect(0, 26)
		go post("http://localhost:2/events")
		expect(0, 27)
	})
}
