package level1

import (
	"iter"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/fsm/reservations"
	"github.com/decree/decree/internal/wire"
)

// What coordinator.Machine has gained since this level.

// Sagas returns the sagas, to be read.
func (s *State) Sagas() coordinator.Sagas { return s.sagas }

// Leaving is empty, since this level keeps its sagas.
func (*State) Leaving() iter.Seq[string] { return fsm.Concat[string]() }

// Reservations returns the sagas too, among which this level keeps them.
func (s *State) Reservations() reservations.Reader { return s.sagas }

// Verdict presumes that a branch with no record has aborted.
func (s *State) Verdict(participant string, branch fsm.BranchID) coordinator.Verdict {
	attempt := s.Attempt(branch.Attempt)
	if attempt.GetState() == wire.Attempt_FORGOTTEN {
		return coordinator.RollBack
	}
	return coordinator.VerdictOn(attempt, participant, branch.Number)
}

// Primary is nil, since this level logs no servers.
func (*State) Primary(string) *wire.Primary { return nil }

// Slots is nil, since none moves at this level.
func (*State) Slots() *handover.Slots { return nil }

// Confirmed is false, since this level logs no heartbeats.
func (*State) Confirmed(string, fsm.BranchID) bool { return false }

// Forgettable is false, since this level forgets by itself.
func (*State) Forgettable(string, time.Duration) bool { return false }

// Settings is nil, since this level has only those of its bootstrap.
func (*State) Settings() *wire.Settings { return nil }
