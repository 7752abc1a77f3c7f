// Package pace is the wait in every loop that polls or tries again, and what else paces goroutines.
package pace

import (
	"context"
	"time"
)

// Pause waits, and reports false if the context ended first.
func Pause(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// UntilBeat is the time from a moment to the next multiple of an interval.
func UntilBeat(from time.Time, interval time.Duration) time.Duration {
	return interval - time.Duration(from.UnixNano())%interval
}

// Beat is Pause until the next multiple of an interval. Loops that poll so wake an idle process once for all.
func Beat(ctx context.Context, interval time.Duration) bool {
	return Pause(ctx, UntilBeat(time.Now(), interval))
}
