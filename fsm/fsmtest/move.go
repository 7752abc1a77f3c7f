package fsmtest

import (
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/wire"
)

// Slotted is a machine that gives and takes slots.
type Slotted interface {
	fsm.Machine
	Slots() *handover.Slots
}

// SlotsOf returns the slots of some keys or names.
func SlotsOf(names ...string) fsm.SlotSet {
	var slots []uint32
	for _, name := range names {
		slots = append(slots, fsm.Slot(name))
	}
	return fsm.SlotsWhere(func(slot uint32) bool { return slices.Contains(slots, slot) })
}

func moveCommand(step *wire.MoveStep) *wire.Command {
	return &wire.Command{Kind: &wire.Command_Move{Move: step}}
}

// Mover moves slots as a giver's leader does, but gives tries up, restores either group from a snapshot, and sends the receiver's steps again late.
type Mover[M Slotted] struct {
	Random
	// Between runs between any two steps. Drain ends what is prepared on a giver.
	Between func()
	Drain   func(giver *Twin[M])
	// Retries counts the tries that did not hand over.
	Retries int

	moves uint64
	late  []func()
}

// Move returns once the receiver serves the slots. Litter may be left.
func (m *Mover[M]) Move(giver, receiver *Twin[M], kind wire.SlotKind, slots fsm.SlotSet) {
	m.moves++
	move := &wire.Move{Number: m.moves, Kind: kind, Slots: slots}
	for !m.try(giver, receiver, move) {
		m.Retries++
	}
	m.pause(giver, receiver)
	departure := giver.Machine.Slots().Holding.GetDeparture()
	m.send(receiver, &wire.MoveStep{Kind: wire.MoveStep_ACTIVATE, Move: move, Try: departure.GetTry(), Handover: departure.GetHandover()})
}

func (m *Mover[M]) try(giver, receiver *Twin[M], move *wire.Move) (handedOver bool) {
	try, pieces := must(giver, &wire.MoveStep{Kind: wire.MoveStep_DEPART, Move: move}).GetDeparture().GetTry(), uint64(0)
	own := func(kind wire.MoveStep_Kind) {
		must(giver, &wire.MoveStep{Kind: kind, Move: move, Try: try, Pieces: pieces})
	}
	export := giver.Machine.Slots().Export(move)
	defer export.Close()
	pass := func() (whole bool) {
		for more := true; more; pieces++ {
			var piece *wire.Piece
			var err error
			if piece, more, err = export.Next(); errors.Is(err, handover.ErrReplaced) || m.OneIn(25) {
				return false
			} else if err != nil {
				giver.t.Fatalf("exporting: %v", err)
			}
			m.pause(giver, receiver)
			m.send(receiver, &wire.MoveStep{Kind: wire.MoveStep_LOAD, Move: move, Try: try, Pieces: pieces, Piece: piece})
		}
		return true
	}
	if !pass() {
		return false
	}
	for thaw := true; thaw; {
		// A pass of keys that is taken for the last is made however few have changed.
		if export.Pass(move.GetKind() == wire.SlotKind_KEYS && m.OneIn(2)) && !pass() {
			return false
		}
		own(wire.MoveStep_FREEZE)
		m.pause(giver, receiver)
		if thaw = m.OneIn(2); thaw {
			own(wire.MoveStep_THAW)
		}
	}
	if !giver.Machine.Slots().Drained() {
		m.Drain(giver)
	}
	if export.Pass(true); !pass() {
		return false
	}
	own(wire.MoveStep_HAND_OVER)
	return true
}

func (m *Mover[M]) pause(groups ...*Twin[M]) {
	m.Between()
	switch group := Pick(m.Random, groups...); {
	case m.OneIn(20):
		group.Restart()
	case m.OneIn(4):
		must(group, &wire.MoveStep{Kind: wire.MoveStep_PURGE})
	case m.OneIn(3) && len(m.late) > 0:
		Pick(m.Random, m.late...)()
	}
}

func (m *Mover[M]) send(receiver *Twin[M], step *wire.MoveStep) {
	again := func() wire.MoveAnswer_Verdict {
		return receiver.Apply(moveCommand(proto.CloneOf(step))).GetMove().GetVerdict()
	}
	if again() != wire.MoveAnswer_DONE {
		Purge(receiver)
		must(receiver, step)
	}
	m.late = append(m.late[max(0, len(m.late)-15):], func() { again() })
}

func must[M Slotted](group *Twin[M], step *wire.MoveStep) *wire.MoveAnswer {
	answer := group.Apply(moveCommand(step)).GetMove()
	if answer.GetVerdict() != wire.MoveAnswer_DONE {
		group.t.Fatalf("%v of move %d, try %d is %v", step.GetKind(), step.GetMove().GetNumber(), step.GetTry(), answer.GetVerdict())
	}
	return answer
}

// Purge deletes all of a group's litter.
func Purge[M Slotted](group *Twin[M]) {
	for len(group.Machine.Slots().Holding.GetLitter()) > 0 {
		must(group, &wire.MoveStep{Kind: wire.MoveStep_PURGE})
	}
}

// Shuttle makes up the steps by which one group gives slots away and takes them back, for a Writer.
type Shuttle struct {
	Random
	Kind  wire.SlotKind
	Slots fsm.SlotSet

	pieces []*wire.Piece
}

// Next mostly returns a step that leads on.
func (s *Shuttle) Next(group *handover.Slots) *wire.Command {
	holding := group.Holding
	departure, arrival := holding.GetDeparture(), holding.GetArrival()
	step := &wire.MoveStep{Move: &wire.Move{Number: holding.GetEpoch() + 1, Kind: s.Kind, Slots: s.Slots}, Try: departure.GetTry()}
	switch away := group.Foreign(s.Kind).Len() > 0; {
	case len(holding.GetLitter()) > 0 && !s.OneIn(4):
		step.Kind = wire.MoveStep_PURGE
	case away && s.OneIn(8):
		step.Kind, step.Try, step.Piece = wire.MoveStep_LOAD, arrival.GetTry()+1, s.pieces[0]
	case away && arrival.GetPieces() < uint64(len(s.pieces)):
		step.Kind, step.Try, step.Pieces, step.Piece = wire.MoveStep_LOAD, max(1, arrival.GetTry()), arrival.GetPieces(), s.pieces[arrival.GetPieces()]
	case away:
		step.Kind, step.Try, step.Handover = wire.MoveStep_ACTIVATE, arrival.GetTry(), departure.GetHandover()
	case departure.GetMove().GetNumber() != step.GetMove().GetNumber() || s.OneIn(10):
		step.Kind = wire.MoveStep_DEPART
	case !group.Drained():
		step.Kind = Pick(s.Random, wire.MoveStep_FREEZE, wire.MoveStep_FREEZE, wire.MoveStep_THAW)
	default:
		s.export(group.Export(step.GetMove()))
		step.Kind, step.Pieces = wire.MoveStep_HAND_OVER, uint64(len(s.pieces))
	}
	return moveCommand(step)
}

func (s *Shuttle) export(export handover.Export) {
	defer export.Close()
	export.Pass(true)
	s.pieces = nil
	for more := true; more; {
		var piece *wire.Piece
		piece, more, _ = export.Next() // nothing applies meanwhile
		s.pieces = append(s.pieces, proto.CloneOf(piece))
	}
}
