package sim

import (
	"fmt"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/resize"
	"github.com/decree/decree/internal/wire"
)

// places follows which group serves each place, by the hand-overs in the logs and not by any group's own record.
type places struct {
	first *wire.Layout
	// moved has the owner of each that has left its first. That is empty between a hand-over and its activation.
	moved map[fsm.Place]string
	// handedOver and activated have the moves by their numbers.
	handedOver, activated map[uint64]bool
}

func (p *places) hasMoved(place fsm.Place) bool {
	_, moved := p.moved[place]
	return moved
}

func (p *places) owner(place fsm.Place) string {
	if p.hasMoved(place) {
		return p.moved[place]
	}
	return layout.Owner(p.first, place)
}

func (p *places) check(group string, place fsm.Place) error {
	if owner := p.owner(place); owner != group {
		return fmt.Errorf("one owner: %s serves the %v of slot %d, whose owner is %q", group, place.Kind(), place.Slot(), owner)
	}
	return nil
}

func (p *places) checkOps(group string, ops []*wire.Op) error {
	for _, op := range ops {
		if err := p.check(group, shard.PlaceOf(op)); err != nil && !shard.Everywhere(op) {
			return fmt.Errorf("%w: {%v}", err, op)
		}
	}
	return nil
}

// move follows a step that its group has taken.
func (a *audit) move(group string, step *wire.MoveStep, answer *wire.MoveAnswer) error {
	switch kind, number := step.GetKind(), step.GetMove().GetNumber(); {
	case answer.GetVerdict() != wire.MoveAnswer_DONE:
	case kind == wire.MoveStep_DEPART && answer.GetDeparture().GetHandover() != nil:
		a.counts[MoveResumed]++
	case kind == wire.MoveStep_DEPART && answer.GetDeparture().GetTry() > 1:
		a.counts[MoveRetried]++
	case kind == wire.MoveStep_THAW:
		a.counts[Thawed]++
	case kind == wire.MoveStep_HAND_OVER:
		return a.handOver(group, answer.GetDeparture().GetMove())
	case kind == wire.MoveStep_ACTIVATE && !a.places.activated[number]:
		return a.activate(group, step.GetMove())
	}
	return nil
}

func (a *audit) slotsOf(group string) *handover.Slots {
	return a.machines[group].(resize.Machine).Slots()
}

func (a *audit) handOver(giver string, move *wire.Move) error {
	a.places.handedOver[move.GetNumber()] = true
	slots := a.slotsOf(giver)
	for slot := range fsm.SlotSet(move.GetSlots()).All() {
		place := fsm.PlaceOf(move.GetKind(), slot)
		if err := a.places.check(giver, place); err != nil {
			return err
		}
		if a.places.moved[place] = ""; slots.Owns(place) {
			return fmt.Errorf("one owner: %s has handed slot %d over, and still serves it", giver, slot)
		}
	}
	if s := a.shards[giver]; s != nil && s.preparedIn(move) {
		return fmt.Errorf("atomic: %s hands over %v in which a branch is prepared", giver, move.GetKind())
	}
	return nil
}

func (a *audit) activate(receiver string, move *wire.Move) error {
	if a.places.activated[move.GetNumber()] = true; !a.places.handedOver[move.GetNumber()] {
		return fmt.Errorf("one owner: %s activates move %d before its hand-over", receiver, move.GetNumber())
	}
	for slot := range fsm.SlotSet(move.GetSlots()).All() {
		place := fsm.PlaceOf(move.GetKind(), slot)
		if owner := a.places.owner(place); owner != "" {
			return fmt.Errorf("one owner: %s activates slot %d, which %s serves", receiver, slot, owner)
		}
		a.places.moved[place] = receiver
	}
	a.counts[[...]Event{KeysMoved, RunsMoved, NamesMoved}[move.GetKind()]]++
	return a.checkData()
}

// checkLayout requires a layout to lead to no group that has yet to get the slots, and to drop no shard that has anything.
func (a *audit) checkLayout() error {
	l := a.layout()
	for _, group := range layout.Removed(l) {
		if len(a.shards[group].prepared) > 0 {
			return fmt.Errorf("atomic: %s is removed with a prepared branch", group)
		}
	}
	if l.GetMoves() == 0 {
		return nil
	}
	for place := fsm.PlaceOf(wire.SlotKind_KEYS, 0); place < fsm.PlaceOf(wire.SlotKind_NAMES, fsm.Slots); place++ {
		if err := a.places.check(layout.Owner(l, place), place); err != nil && !place.In(l.GetMove()) {
			return fmt.Errorf("by the layout: %w", err)
		}
	}
	return nil
}
