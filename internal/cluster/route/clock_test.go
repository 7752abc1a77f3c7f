package route

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestEstimateDoesNotRunAwayFromWhatWasHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := NewClock(func() uint64 { return 0 })
		clock.observe(time.Minute)
		time.Sleep(time.Second)
		if got, want := clock.Estimate(), time.Minute+time.Second; got != want {
			t.Errorf("after a second: got %v, want %v", got, want)
		}
		time.Sleep(48 * time.Hour)
		if got, want := clock.Estimate(), time.Minute+maxGuess; got != want {
			t.Errorf("after two days: got %v, want %v", got, want)
		}
	})
}
