package txnmgr

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/rm"
)

func TestASweepSkipsABranchThatHasItsOutcome(t *testing.T) {
	var s sweeper
	waiting := fsm.BranchID{Number: 1}
	listing := []rm.Branch{{ID: waiting}, {ID: fsm.BranchID{Number: 2}, HasVerdict: true}}
	s.age(listing)
	if lingering, _ := s.age(listing); !slices.Equal(lingering, []fsm.BranchID{waiting}) {
		t.Errorf("it would finish %v", lingering)
	}
}

func TestWhatANewLeaderFindsGetsHalfTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sweeper
		found, later := rm.Branch{ID: fsm.BranchID{Number: 1}}, rm.Branch{ID: fsm.BranchID{Number: 2}}
		s.age([]rm.Branch{found})
		for step, want := range [][]fsm.BranchID{nil, {found.ID}, {found.ID, later.ID}} {
			if _, late := s.age([]rm.Branch{found, later}); !slices.Equal(late, want) {
				t.Errorf("after %v it would abort %v", grace/2*time.Duration(step), late)
			}
			time.Sleep(grace / 2) // of the test's own clock
		}
	})
}
