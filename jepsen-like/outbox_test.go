package main

import (
	"testing"

	"github.com/decree/decree/test/rig/dbtest"
)

func TestOutboxSlice(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	dbtest.Require(t, dbtest.Kinds...)
	out, err := jepsen(t, "--workload", "outbox", "--faults", "kill-application,kill-relay,kill-postgres,kill-mysql,kill-broker",
		"--duration", "6s", "--clients", "8", "--out", t.TempDir())
	if t.Log(out); err != nil {
		t.Fatal(err)
	}
}
