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

// Shards expire ids by what has been seen, so that must be no guess.
func TestOnlyALaterAnswerMovesTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := NewClock(func() uint64 { return 0 })
		clock.observe(time.Minute)
		time.Sleep(time.Minute)
		for _, now := range []time.Duration{time.Minute, time.Second} {
			if clock.observe(now); clock.Seen() != time.Minute || clock.Fresh() {
				t.Errorf("after an answer of %v it has seen %v, and that it is fresh is %t", now, clock.Seen(), clock.Fresh())
			}
		}
	})
}

func TestIDsDifferInEveryRandomPart(t *testing.T) {
	var draws uint64
	clock := NewClock(func() uint64 { draws++; return draws })
	if a, b := clock.NewID(0), clock.NewID(0); a.High == b.High || a.Low == b.Low {
		t.Errorf("two ids are %v and %v", a, b)
	}
}
