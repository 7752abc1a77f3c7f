package pace

import (
	"math"
	"testing"
	"time"
)

func TestABackoffDoublesUpToItsMax(t *testing.T) {
	for retry, want := range map[int]time.Duration{0: time.Second, 1: 2 * time.Second, 2: 4 * time.Second, 3: 5 * time.Second, 40: 5 * time.Second, math.MaxInt: 5 * time.Second} {
		if got := (Backoff{First: time.Second, Max: 5 * time.Second}).Delay(retry); got != want {
			t.Errorf("retry %d waits %v, want %v", retry, got, want)
		}
		seen := map[time.Duration]bool{}
		for range 100 {
			got := Backoff{First: time.Second, Max: 5 * time.Second, Jitter: 0.25}.Delay(retry)
			if seen[got] = true; got > want || got < want*3/4 {
				t.Fatalf("with jitter, retry %d waits %v", retry, got)
			}
		}
		if len(seen) == 1 {
			t.Errorf("retry %d has no jitter", retry)
		}
	}
}
