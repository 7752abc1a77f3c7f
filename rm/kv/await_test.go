package kv

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestAWaiterWhoseCallerHasLeftDoesNotTryAgain(t *testing.T) {
	left, leave := context.WithCancel(t.Context())
	leave()
	changed := make(chan struct{})
	close(changed)
	// A select picks at random among the cases that are ready.
	for range 64 {
		if err := new(Leader).await(left, changed, time.Minute); !errors.Is(err, context.Canceled) {
			t.Fatalf("await returned %v, want the caller's cancellation", err)
		}
	}
}
