package fault

import (
	"errors"
	"strings"
	"testing"
)

func TestWithoutFUSEOnlyAllGoesOn(t *testing.T) {
	reason := errors.New("no FUSE")
	for names, want := range map[string]struct{ refused, leftOut bool }{
		"all": {leftOut: true}, "kill": {}, "power": {refused: true}, "kill power-all": {refused: true}, "all stall": {refused: true},
	} {
		chosen, err := Select(BuiltIn(), strings.Fields(names))
		if err != nil {
			t.Fatal(err)
		}
		faults, leftOut, err := Feasible(chosen, strings.Fields(names), func() error { return reason })
		if errors.Is(err, reason) != want.refused || strings.Contains(leftOut, reason.Error()) != want.leftOut ||
			Needs(faults).Disks || (len(faults) == 0) != want.refused {
			t.Errorf("%s: got %d faults, %q, %v; want %+v", names, len(faults), leftOut, err, want)
		}
	}
}
