package main

import (
	"testing"

	"github.com/decree/decree/test/rig/faultdisk"
)

func TestPowerSlice(t *testing.T) {
	faultdisk.Require(t)
	diskSlice(t, "--workload", "append", "--faults", "power,stall")
}

func TestCorruptSlice(t *testing.T) {
	diskSlice(t, "--workload", "bank", "--faults", "corrupt")
}

func diskSlice(t *testing.T, args ...string) {
	t.Helper()
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	out, err := jepsen(t, append(args, "--seed", "2", "--duration", "8s", "--rest", "1s", "--clients", "8", "--out", t.TempDir())...)
	if t.Log(out); err != nil {
		t.Fatal(err)
	}
}
