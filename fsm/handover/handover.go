// Package handover is the part of a group's state machine that knows its slots, and gives and takes them.
//
//	giver     DEPART ......... FREEZE ........ HAND_OVER
//	receiver         LOAD ...         LOAD ...           ACTIVATE     and then the layout shows it
//
// Invariants:
//   - At most one group serves a place. The giver has logged HAND_OVER before the receiver gets ACTIVATE.
//   - The giver hands over only frozen slots, on which no branch is prepared. From then on the move can only go forward.
//   - The receiver activates only with every piece of the try that handed over, and nothing of any other.
//   - What a group stores of a slot that it does not serve shows in no answer.
package handover

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// Cargo is what a machine keeps in its slots.
type Cargo interface {
	// Ready reports whether slots may come or go.
	Ready() bool
	// Mark tells what is prepared so far from what will be.
	Mark() uint64
	// Busy reports whether something that was prepared by a mark lies in the slots.
	Busy(_ *wire.Move, mark uint64) bool
	// Batch picks as many of the slots as can pause together.
	Batch(*wire.Move) fsm.SlotSet
	// Export begins to read the slots. It is a reader, of which one at a time may run.
	Export(*wire.Move) Export

	// Release stops all work of the machine's own on the slots, and returns its counters.
	Release(*wire.Move) *wire.Handover
	// Load stores a piece. It reports false if there is no room.
	Load(*wire.Move, *wire.Piece) bool
	// Activate starts that work.
	Activate(*wire.Move, *wire.Handover)
	// Doubt is as in wire.Handover.
	Doubt() int64
	// Purge deletes some of the litter, and returns where to go on, or nil at the end.
	Purge(*wire.Holding_Litter) (cursor []byte)
}

// Export reads slots in passes. Its methods are readers of the machine, and commands may apply between them.
type Export interface {
	// Pass begins another, and reports whether it is worth making before the freeze.
	// The last begins once the slots are frozen and not busy.
	Pass(last bool) (worthwhile bool)
	// Next returns a piece, which may be empty, and whether the pass has more. An error ends the try.
	// Before any pass, the piece has only the settings by which the receiver is to keep the rest.
	Next() (_ *wire.Piece, more bool, _ error)
	// Close ends it.
	Close()
}

// ErrReplaced ends an Export whose state has been restored from a snapshot.
var ErrReplaced = errors.New("the state was replaced during the move")

// Slots is a group's record of its slots.
type Slots struct {
	Cargo
	// Holding is replaced, never changed. While it is nil, the group has all that any layout leads to it.
	Holding *wire.Holding
}

// Bootstrap has a group refuse what its plan gives to others. A state from a backup knows better.
func (s *Slots) Bootstrap(command *wire.Command) {
	l := command.GetBootstrap().GetPlan().GetLayout()
	if s.Holding.GetArrival() != nil {
		s.edit().Arrival.Restored = true
	}
	if l == nil || s.Holding != nil {
		return
	}
	s.edit()
	for kind := range s.Holding.GetForeign() {
		owned := layout.Owned(l, command.GetGroup(), wire.SlotKind(kind))
		s.Holding.Foreign[kind] = fsm.SlotsWhere(func(slot uint32) bool { return !owned.Has(slot) })
	}
}

// Foreign returns the slots of a kind that the group must refuse.
func (s *Slots) Foreign(kind wire.SlotKind) fsm.SlotSet {
	if s.Holding == nil {
		return nil
	}
	return s.Holding.GetForeign()[kind]
}

// Owns reports whether a place may be read here.
func (s *Slots) Owns(place fsm.Place) bool { return !s.Foreign(place.Kind()).Has(place.Slot()) }

// Frozen returns the move whose slots are frozen, or nil.
func (s *Slots) Frozen() *wire.Move {
	if departure := s.Holding.GetDeparture(); departure.GetFrozen() {
		return departure.GetMove()
	}
	return nil
}

// Drained reports whether the departing slots are frozen, and nothing is prepared in them.
func (s *Slots) Drained() bool {
	return s.Frozen() != nil && !s.Busy(s.Frozen(), s.Holding.GetDeparture().GetMark())
}

// Serves reports whether a place takes new work here.
func (s *Slots) Serves(place fsm.Place) bool { return s.Owns(place) && !place.In(s.Frozen()) }

// Littered reports whether the rows may hold something of foreign slots.
func (s *Slots) Littered() bool {
	return s.Holding.GetArrival() != nil || len(s.Holding.GetLitter()) > 0
}

func (s *Slots) edit() *wire.Holding {
	s.Holding = cmp.Or(proto.CloneOf(s.Holding), &wire.Holding{Foreign: make([][]byte, len(wire.SlotKind_name))})
	return s.Holding
}

func (s *Slots) setForeign(move *wire.Move, foreign bool) {
	before, moving := s.Foreign(move.GetKind()), fsm.SlotSet(move.GetSlots())
	s.edit().Foreign[move.GetKind()] = fsm.SlotsWhere(func(slot uint32) bool { return moving.Has(slot) && foreign || !moving.Has(slot) && before.Has(slot) })
}

// Apply runs a step.
func (s *Slots) Apply(step *wire.MoveStep) (*wire.Result, error) {
	if _, known := wire.SlotKind_name[int32(step.GetMove().GetKind())]; !known {
		return nil, fmt.Errorf("the kind of slot %d is %w", step.GetMove().GetKind(), fsm.ErrUnreadable)
	}
	answer := &wire.MoveAnswer{}
	switch kind := step.GetKind(); kind {
	case wire.MoveStep_DEPART:
		answer.Verdict = s.depart(step.GetMove())
	case wire.MoveStep_FREEZE, wire.MoveStep_THAW, wire.MoveStep_HAND_OVER:
		answer.Verdict = s.give(step)
	case wire.MoveStep_LOAD:
		answer.Verdict = s.load(step)
	case wire.MoveStep_ACTIVATE:
		answer.Verdict, answer.Doubt = s.activate(step), max(s.Doubt(), step.GetHandover().GetDoubt())
	case wire.MoveStep_PURGE:
		s.purge()
	default:
		return nil, fmt.Errorf("the step %d of a move is %w", kind, fsm.ErrUnreadable)
	}
	answer.Departure = s.Holding.GetDeparture()
	return &wire.Result{Move: answer}, nil
}

func (s *Slots) depart(move *wire.Move) wire.MoveAnswer_Verdict {
	last := s.Holding.GetDeparture()
	again := last.GetMove().GetNumber() == move.GetNumber()
	switch {
	case again && last.GetHandover() != nil:
	case move.GetNumber() <= s.Holding.GetEpoch():
		return wire.MoveAnswer_STALE
	case !s.Ready():
		return wire.MoveAnswer_BUSY
	case again:
		s.edit().Departure = &wire.Holding_Transfer{Move: last.GetMove(), Try: last.GetTry() + 1}
	default:
		s.edit().Departure = &wire.Holding_Transfer{Move: move, Try: 1}
	}
	return wire.MoveAnswer_DONE
}

// order compares a step's try with a transfer's, which may be nil.
func order(step *wire.MoveStep, transfer *wire.Holding_Transfer) int {
	return cmp.Or(cmp.Compare(step.GetMove().GetNumber(), transfer.GetMove().GetNumber()), cmp.Compare(step.GetTry(), transfer.GetTry()))
}

func (s *Slots) give(step *wire.MoveStep) wire.MoveAnswer_Verdict {
	departure := s.Holding.GetDeparture()
	switch move := departure.GetMove(); {
	case order(step, departure) != 0 || departure.GetHandover() != nil:
		return wire.MoveAnswer_STALE
	case step.GetKind() != wire.MoveStep_HAND_OVER:
		s.edit()
		s.Holding.Departure.Frozen, s.Holding.Departure.Mark = step.GetKind() == wire.MoveStep_FREEZE, s.Mark()
	case !s.Drained():
		return wire.MoveAnswer_STALE
	default:
		handover := s.Release(move)
		handover.Pieces, handover.Doubt = step.GetPieces(), s.Doubt()
		s.setForeign(move, true)
		h := s.Holding
		h.Epoch, h.Departure.Frozen, h.Departure.Handover, h.Litter = move.GetNumber(), false, handover, append(h.Litter, litterOf(move))
	}
	return wire.MoveAnswer_DONE
}

func litterOf(move *wire.Move) *wire.Holding_Litter {
	return &wire.Holding_Litter{Kind: move.GetKind(), Slots: move.GetSlots()}
}

// litters reports whether any of a move's slots have yet to be purged.
func (s *Slots) litters(move *wire.Move) bool {
	return slices.ContainsFunc(s.Holding.GetLitter(), func(litter *wire.Holding_Litter) bool {
		return litter.GetKind() == move.GetKind() && slices.ContainsFunc(slices.Collect(fsm.SlotSet(litter.GetSlots()).All()), fsm.SlotSet(move.GetSlots()).Has)
	})
}

func (s *Slots) load(step *wire.MoveStep) wire.MoveAnswer_Verdict {
	move, arrival := step.GetMove(), s.Holding.GetArrival()
	switch order := order(step, arrival); {
	case move.GetNumber() <= s.Holding.GetEpoch() || order < 0:
		return wire.MoveAnswer_STALE
	case order > 0:
		// An earlier try may have brought what the giver has deleted since.
		s.setForeign(move, true)
		if s.Holding.Arrival = (&wire.Holding_Transfer{Move: move, Try: step.GetTry()}); arrival.GetPieces() > 0 {
			s.Holding.Litter = append(s.Holding.Litter, litterOf(arrival.GetMove()))
		}
	}
	switch taken := s.Holding.GetArrival().GetPieces(); {
	case step.GetPieces() < taken:
	case step.GetPieces() > taken:
		return wire.MoveAnswer_STALE
	case !s.Ready() || s.litters(move) || !s.Load(move, step.GetPiece()):
		return wire.MoveAnswer_BUSY
	default:
		s.edit().Arrival.Pieces++
	}
	return wire.MoveAnswer_DONE
}

func (s *Slots) activate(step *wire.MoveStep) wire.MoveAnswer_Verdict {
	switch move, arrival := step.GetMove(), s.Holding.GetArrival(); {
	case move.GetNumber() <= s.Holding.GetEpoch():
	case order(step, arrival) != 0 || arrival.GetPieces() != step.GetHandover().GetPieces():
		return wire.MoveAnswer_STALE
	default:
		s.setForeign(move, false)
		s.Activate(move, step.GetHandover())
		s.Holding.Epoch, s.Holding.Receiver, s.Holding.Arrival = move.GetNumber(), true, nil
	}
	return wire.MoveAnswer_DONE
}

func (s *Slots) purge() {
	if len(s.Holding.GetLitter()) == 0 {
		return
	}
	h := s.edit()
	if h.Litter[0].Cursor = s.Purge(h.Litter[0]); h.Litter[0].Cursor == nil {
		h.Litter = h.Litter[1:]
	}
}
