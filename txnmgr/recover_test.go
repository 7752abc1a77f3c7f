package txnmgr

import (
	"slices"
	"testing"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/rm"
)

func TestASweepSkipsABranchThatHasItsOutcome(t *testing.T) {
	var s sweeper
	waiting := fsm.BranchID{Number: 1}
	listing := []rm.Branch{{ID: waiting}, {ID: fsm.BranchID{Number: 2}, Told: true}}
	s.age(listing)
	if lingering, _ := s.age(listing); !slices.Equal(lingering, []fsm.BranchID{waiting}) {
		t.Errorf("it would finish %v", lingering)
	}
}
