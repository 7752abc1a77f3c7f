package main

import (
	"strings"
	"testing"

	"github.com/decree/decree/test/rig/dbtest"
)

func TestFailoverSlice(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts clusters")
	}
	dbtest.Require(t, dbtest.Kinds...)
	for _, args := range [][]string{
		{"--workload", "sql-bank", "--faults", "failover-long-cut-postgres", "--duration", "9s", "--rest", "8s"},
		{"--workload", "outbox", "--faults", "switchover-postgres,switchover-mysql,failover-cut-postgres,failover-cut-mysql", "--duration", "8s", "--rest", "500ms"},
	} {
		out, err := jepsen(t, append(args, "--clients", "8", "--out", t.TempDir())...)
		if t.Log(out); err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(out, " fail-overs (") {
			t.Error("the summary counts no fail-overs")
		}
	}
}
