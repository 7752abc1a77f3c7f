package main

import (
	"errors"
	"testing"

	"github.com/decree/decree/test/rig/release"
)

func TestAnUpgradeUnderLoadAndKills(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	out, err := jepsen(t, "--workload", "bank", "--faults", "upgrade,kill", "--duration", "12s", "--rest", "300ms", "--clients", "8", "--out", t.TempDir())
	if t.Log(out); errors.Is(err, release.ErrNoHistory) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}
