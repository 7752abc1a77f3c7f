package explore

import (
	"flag"
	"slices"
	"testing"
)

var long = flag.Bool("long", false, "also explore the cases that take minutes")

func TestEveryOrderKeepsTheInvariants(t *testing.T) {
	cases := Quick
	if *long {
		cases = slices.Concat(Quick, Long)
	}
	total := 0
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			report, err := Explore(c)
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d states, %d steps deep", report.States, report.Depth)
			total += report.States
			if missed := c.Expect &^ report.Reached; missed != 0 {
				t.Errorf("no state passed these milestones: %v", missed)
			}
		})
	}
	t.Logf("%d states in all", total)
}

func TestEveryOrderOfLeasesCommitsAStepOnce(t *testing.T) {
	report, fenced, err := Leases()
	if err != nil {
		t.Fatal(err)
	}
	if t.Logf("%d states, %d steps deep", report.States, report.Depth); fenced == 0 {
		t.Error("no record was fenced")
	}
}

func TestEveryOrderGivesAWholeSnapshot(t *testing.T) {
	for _, c := range SnapshotCases {
		t.Run(c.Name, func(t *testing.T) {
			report, outcomes, err := Snapshots(c)
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d states, %d steps deep", report.States, report.Depth)
			for outcome, due := range map[string]bool{served: true, "blocked": true, "ahead of the clock": true, "too old": c.Cleans, "broken": c.SQL} {
				if due != (outcomes[outcome] > 0) {
					t.Errorf("%d reads have ended as %s", outcomes[outcome], outcome)
				}
			}
		})
	}
}
