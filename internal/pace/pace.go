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
