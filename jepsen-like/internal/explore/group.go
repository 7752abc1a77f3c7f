package explore

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// group numbers the states of one state machine, and remembers what each
// command does in each. A command is tried on two replicas, one that has applied
// the whole log and one restored from a snapshot, and they must agree.
type group[M fsm.Machine, View any] struct {
	name     string
	fresh    func() M
	look     func(M) View
	states   []*state[View]
	numbers  map[string]stateNumber // by snapshot
	commands map[string]int         // for run
}

type stateNumber uint32

type state[View any] struct {
	log      []*wire.Command
	snapshot []byte
	view     View
	moves    []move // by command number
}

type move struct {
	to     stateNumber
	result *wire.Result // nil until tried
}

func newGroup[M fsm.Machine, View any](name string, clusterConfig *wire.ClusterConfig, fresh func() M, look func(M) View) (*group[M, View], error) {
	g := &group[M, View]{name: name, fresh: fresh, look: look, numbers: map[string]stateNumber{}, commands: map[string]int{}}
	log := []*wire.Command{{Kind: &wire.Command_Bootstrap{Bootstrap: clusterConfig}}}
	machine := fresh()
	if _, err := machine.Apply(log[0]); err != nil {
		return nil, err
	}
	_, err := g.number(machine, log)
	return g, err
}

// apply runs a command, which has the same number whenever it is given.
func (g *group[M, View]) apply(at stateNumber, number int, command *wire.Command) (move, error) {
	from := g.states[at]
	if number >= len(from.moves) {
		from.moves = append(from.moves, make([]move, number+1-len(from.moves))...)
	}
	var err error
	if from.moves[number].result == nil {
		from.moves[number], err = g.try(from, command)
	}
	return from.moves[number], err
}

// run is apply for a command that depends on the world, and moves that on.
func (g *group[M, View]) run(at *stateNumber, command *wire.Command) (*wire.Result, error) {
	key := string(fsm.Pack(nil, command))
	if _, known := g.commands[key]; !known {
		g.commands[key] = len(g.commands)
	}
	moved, err := g.apply(*at, g.commands[key], command)
	*at = moved.to
	return moved.result, err
}

func (g *group[M, View]) try(from *state[View], command *wire.Command) (move, error) {
	log := append(slices.Clip(from.log), command)
	replayed := g.fresh()
	results, err := replica.NewState(replayed).Apply(log)
	if err != nil {
		return move{}, err
	}
	restored, err := g.restore(from.snapshot)
	if err != nil {
		return move{}, err
	}
	result, err := restored.Apply(command)
	if err != nil {
		return move{}, err
	}
	if want := results[len(results)-1]; !proto.Equal(result, want) {
		return move{}, fmt.Errorf("%s answers {%v}, but {%v} once restored from a snapshot", g.name, want, result)
	}
	to, err := g.number(replayed, log)
	if err != nil {
		return move{}, err
	}
	if other, err := g.number(restored, log); err != nil || other != to {
		return move{}, fmt.Errorf("%s comes to another state once restored from a snapshot", g.name)
	}
	return move{to, result}, nil
}

func (g *group[M, View]) restore(snapshot []byte) (M, error) {
	machine := g.fresh()
	return machine, replica.ReadSnapshot(bytes.NewReader(snapshot), replica.NewState(machine))
}

func (g *group[M, View]) number(machine M, log []*wire.Command) (stateNumber, error) {
	var snapshot bytes.Buffer
	if _, err := replica.WriteSnapshot(&snapshot, machine.Snapshot()); err != nil {
		return 0, err
	}
	view := g.look(machine)
	number, known := g.numbers[snapshot.String()]
	if !known {
		restored, err := g.restore(snapshot.Bytes())
		if err != nil {
			return 0, err
		}
		number = stateNumber(len(g.states))
		g.numbers[snapshot.String()] = number
		g.states = append(g.states, &state[View]{log: log, snapshot: snapshot.Bytes(), view: g.look(restored)})
	}
	// Otherwise two states would pass for one, and a part of the search be skipped.
	if kept := g.states[number].view; !reflect.DeepEqual(view, kept) {
		return 0, fmt.Errorf("a snapshot of %s turns %+v into %+v", g.name, view, kept)
	}
	return number, nil
}
