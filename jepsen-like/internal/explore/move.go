package explore

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/fsmtest"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// The two groups of a move.
const giver, receiver = 0, 1

const maxTries = 2

// moving is a world with a move, and with what its clients have seen.
type moving[Seen comparable] struct {
	groups [2]stateNumber
	tries  [maxTries]try
	// departed counts the tries. Only the last one reads the giver, but all their messages may yet arrive.
	departed uint8
	// copying is 1 and the giver's state at the last try's first pass, until its last pass.
	copying    stateNumber
	activation message
	seen       Seen
}

// try has the LOAD of each of its two passes, and how many the receiver has acknowledged.
type try struct {
	loads  [2]message
	loaded uint8
}

// message numbers a command that depends on the world, from 1.
type message uint16

// slotView is a group's View, and what it makes of the slots that move.
type slotView[View any] struct {
	owns, drained, littered bool
	own                     View
}

// mover has the steps of a move, for machines and clients of any kind.
type mover[M fsmtest.Slotted, View any, Seen comparable] struct {
	move     *wire.Move
	groups   [2]*group[M, slotView[View]]
	steps    []transition[moving[Seen]]
	messages []*wire.Command
	numbers  map[string]message
	// paths has the commands by which the giver has got from one state to another during a copy.
	paths  map[[2]stateNumber][]*wire.Command
	pieces map[[2]stateNumber][2]*wire.Piece
	// reached is for the clients too.
	reached Milestones
}

func newMover[M fsmtest.Slotted, View any, Seen comparable](plan *wire.Plan, move *wire.Move, tries int, fresh func() M, look func(M) View) (*mover[M, View, Seen], error) {
	m := &mover[M, View, Seen]{move: move, messages: []*wire.Command{nil}, numbers: map[string]message{},
		paths: map[[2]stateNumber][]*wire.Command{}, pieces: map[[2]stateNumber][2]*wire.Piece{}}
	place := fsm.PlaceOf(move.GetKind(), slices.Collect(fsm.SlotSet(move.GetSlots()).All())[0])
	for i, first := range [...]*wire.ClusterConfig{{Plan: plan}, roster.Slotless("")} {
		var err error
		if m.groups[i], err = newGroup([...]string{"the giver", "the receiver"}[i], first, fresh, func(machine M) slotView[View] {
			slots := machine.Slots()
			return slotView[View]{slots.Owns(place), slots.Drained(), len(slots.Holding.GetLitter()) > 0, look(machine)}
		}); err != nil {
			return nil, err
		}
	}
	if tries > 0 {
		m.addMove(tries)
	}
	return m, nil
}

func (m *mover[M, View, Seen]) view(w *moving[Seen], at int) *slotView[View] {
	return &m.groups[at].states[w.groups[at]].view
}

func (m *mover[M, View, Seen]) intern(command *wire.Command) message {
	key := string(fsm.Pack(nil, command))
	if m.numbers[key] == 0 {
		m.numbers[key], m.messages = message(len(m.messages)), append(m.messages, command)
	}
	return m.numbers[key]
}

// send adds the arrival of a command at a group. Either function may be nil.
func (m *mover[M, View, Seen]) send(at int, what string, command *wire.Command, enabled func(*moving[Seen]) bool, heard func(*moving[Seen], *wire.Result) error) {
	number := m.intern(command)
	m.relay(at, what, func(w *moving[Seen]) message {
		if enabled != nil && !enabled(w) {
			return 0
		}
		return number
	}, heard)
}

// relay is send for whichever message a world has under way.
func (m *mover[M, View, Seen]) relay(at int, what string, underWay func(*moving[Seen]) message, heard func(*moving[Seen], *wire.Result) error) {
	g := m.groups[at]
	m.steps = append(m.steps, transition[moving[Seen]]{g.name + " gets " + what, func(w *moving[Seen]) bool { return underWay(w) != 0 }, func(w *moving[Seen]) error {
		number, from := underWay(w), w.groups[at]
		made, err := g.apply(from, int(number), m.messages[number])
		if err != nil {
			return err
		}
		w.groups[at] = made.to
		if path := [2]stateNumber{w.copying - 1, made.to}; at == giver && w.copying != 0 && path[0] != path[1] && m.paths[path] == nil {
			m.paths[path] = append(slices.Clip(m.paths[[2]stateNumber{path[0], from}]), m.messages[number])
		}
		if heard == nil {
			return nil
		}
		return heard(w, made.result)
	}})
}

func (m *mover[M, View, Seen]) command(step *wire.MoveStep) *wire.Command {
	step.Move = m.move
	return &wire.Command{Kind: &wire.Command_Move{Move: step}}
}

func (m *mover[M, View, Seen]) addMove(tries int) {
	m.send(giver, "DEPART", m.command(&wire.MoveStep{Kind: wire.MoveStep_DEPART}),
		func(w *moving[Seen]) bool { return int(w.departed) < tries || w.activation != 0 },
		func(w *moving[Seen], result *wire.Result) error {
			if departure := result.GetMove().GetDeparture(); departure.GetHandover() == nil {
				w.departed, w.copying = w.departed+1, 0
			}
			return nil
		})
	for index := range tries {
		m.addTry(index)
	}
	m.relay(receiver, "ACTIVATE", func(w *moving[Seen]) message { return w.activation }, func(_ *moving[Seen], result *wire.Result) error {
		if result.GetMove().GetVerdict() != wire.MoveAnswer_DONE {
			return errors.New("live: the slots are handed over, and the receiver does not take them")
		}
		return nil
	})
	for at := range m.groups {
		m.send(at, "PURGE", m.command(&wire.MoveStep{Kind: wire.MoveStep_PURGE}), nil, nil)
	}
}

func (m *mover[M, View, Seen]) addTry(index int) {
	number := uint64(index + 1)
	own := func(kind wire.MoveStep_Kind, enabled func(try) bool) {
		m.send(giver, fmt.Sprintf("%v of try %d", kind, number), m.command(&wire.MoveStep{Kind: kind, Try: number, Pieces: uint64(len(try{}.loads))}),
			func(w *moving[Seen]) bool { return enabled(w.tries[index]) },
			func(w *moving[Seen], result *wire.Result) error {
				if departure := result.GetMove().GetDeparture(); departure.GetHandover() != nil && w.activation == 0 {
					w.activation = m.intern(m.command(&wire.MoveStep{Kind: wire.MoveStep_ACTIVATE, Try: departure.GetTry(), Handover: departure.GetHandover()}))
				}
				return nil
			})
	}
	// A leader proposes each step once to its own log, and reads the last pass only after its FREEZE has applied.
	own(wire.MoveStep_FREEZE, func(t try) bool { return t.loaded == 1 && t.loads[1] == 0 })
	own(wire.MoveStep_THAW, func(t try) bool { return t.loaded > 0 })
	own(wire.MoveStep_HAND_OVER, func(t try) bool { return t.loaded == 2 })

	for pass := range len(try{}.loads) {
		m.steps = append(m.steps, transition[moving[Seen]]{fmt.Sprintf("try %d reads pass %d", number, pass+1), func(w *moving[Seen]) bool {
			t := w.tries[index]
			return int(w.departed) == index+1 && t.loads[pass] == 0 && (pass == 0 || t.loaded == 1 && m.view(w, giver).drained)
		}, func(w *moving[Seen]) error {
			if pass == 0 {
				w.copying = w.groups[giver] + 1
			}
			pieces, err := m.export([2]stateNumber{w.copying - 1, w.groups[giver]})
			w.tries[index].loads[pass] = m.intern(m.command(&wire.MoveStep{Kind: wire.MoveStep_LOAD, Try: number, Pieces: uint64(pass), Piece: pieces[pass]}))
			if pass == 1 {
				w.copying = 0
			}
			return err
		}})
		m.relay(receiver, fmt.Sprintf("pass %d of try %d", pass+1, number), func(w *moving[Seen]) message { return w.tries[index].loads[pass] },
			func(w *moving[Seen], result *wire.Result) error {
				if t := &w.tries[index]; result.GetMove().GetVerdict() == wire.MoveAnswer_DONE {
					t.loaded = max(t.loaded, uint8(pass+1))
				}
				return nil
			})
	}
}

// export makes a first pass in one state of the giver, and the last in another.
func (m *mover[M, View, Seen]) export(path [2]stateNumber) (pieces [2]*wire.Piece, _ error) {
	if known, found := m.pieces[path]; found {
		return known, nil
	}
	machine, err := m.groups[giver].restore(m.groups[giver].states[path[0]].snapshot)
	if err != nil {
		return pieces, err
	}
	export := machine.Slots().Export(m.move)
	read := func(last bool) (*wire.Piece, error) {
		if export.Pass(last) || last {
			piece, more, err := export.Next()
			if more {
				err = errors.New("the case is too large for one piece a pass")
			}
			return proto.CloneOf(piece), err
		}
		return &wire.Piece{}, nil
	}
	if pieces[0], err = read(false); err != nil {
		return pieces, err
	}
	if _, err := replica.NewState(machine).Apply(m.paths[path]); err != nil {
		return pieces, err
	}
	pieces[1], err = read(true)
	m.pieces[path] = pieces
	return pieces, err
}

func (m *mover[M, View, Seen]) note(milestone Milestones, passed bool) {
	if passed {
		m.reached |= milestone
	}
}

// explore holds every world to the invariants of a move, and to the clients'. They read after each step.
func (m *mover[M, View, Seen]) explore(read func(*moving[Seen]), check func(*moving[Seen]) error) (Report, error) {
	for i, step := range m.steps {
		m.steps[i].take = func(w *moving[Seen]) error {
			defer read(w)
			return step.take(w)
		}
	}
	report, err := search(m.steps, func(w *moving[Seen]) error {
		from, to := m.view(w, giver), m.view(w, receiver)
		if from.owns && to.owns {
			return errors.New("one owner: both groups serve the slots")
		}
		m.note(Moves, to.owns && !from.littered)
		m.note(StartsOver, to.owns && w.departed > 1 && w.tries[0].loaded == 2)
		return check(w)
	})
	report.Reached = m.reached
	return report, err
}
