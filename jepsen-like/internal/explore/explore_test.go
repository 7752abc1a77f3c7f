package explore

import (
	"flag"
	"slices"
	"testing"
)

var long = flag.Bool("long", false, "also explore the cases that take minutes")

// exploreAll takes what names a case, and what it must come by.
func exploreAll[C any](t *testing.T, quick, slow []C, explore func(C) (Report, error), about func(C) (string, Milestones)) {
	t.Helper()
	if !*long {
		slow = nil
	}
	total := 0
	for _, c := range slices.Concat(quick, slow) {
		name, expected := about(c)
		t.Run(name, func(t *testing.T) {
			report, err := explore(c)
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d states, %d steps deep", report.States, report.Depth)
			total += report.States
			if missed := expected &^ report.Reached; missed != 0 {
				t.Errorf("no state passed these milestones: %v", missed)
			}
		})
	}
	t.Logf("%d states in all", total)
}

func aboutCase(c Case) (string, Milestones) { return c.Name, c.Expect }

func TestEveryOrderKeepsTheInvariants(t *testing.T) { exploreAll(t, Quick, Long, Explore, aboutCase) }

func TestEveryOrderOfOneRoundHasOneOutcome(t *testing.T) {
	exploreAll(t, OneRound, LongOneRound, Explore, aboutCase)
}

func TestEveryOrderOfAMoveKeepsAKeyWhole(t *testing.T) {
	exploreAll(t, KeysCases, LongKeysCases, MoveKeys, func(c KeysCase) (string, Milestones) { return c.Name, c.Expect })
}

func TestEveryOrderAmongDecidingGroupsDecidesANameOnce(t *testing.T) {
	exploreAll(t, NamesCases, LongNamesCases, MoveNames, func(c NamesCase) (string, Milestones) { return c.Name, c.Expect })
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
