package e2e

import (
	"testing"

	"github.com/decree/decree/test/rig/clustertest"
)

var must = clustertest.Must

// await ends the test if nothing comes in time.
func await[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-clustertest.Context(t).Done():
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}
