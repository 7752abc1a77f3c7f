package main

import (
	"errors"
	"testing"
	"time"

	"github.com/decree/decree/test/rig/release"
)

// A part fails if its system's answers are wrong. These need no peer, and can be made small.
func TestPartsRunToTheirEnd(t *testing.T) {
	node, err := build(t.Context(), t.TempDir(), "decree-node", "./cmd/node", "-C", "..")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"scans", "data", "hot-key", "sleepers", "resize"} {
		t.Run(name, func(t *testing.T) {
			l := &lab{dir: t.TempDir(), node: node, duration: 100 * time.Millisecond, rounds: 1, keyCount: 1000, runCount: 500, samples: map[string][]sample{}}
			switch err := parts[name](l, t.Context()); {
			case errors.Is(err, release.ErrNoHistory):
				t.Skip(err)
			case err != nil || len(l.samples) == 0:
				t.Errorf("measured %d cases: %v", len(l.samples), err)
			}
		})
	}
}
