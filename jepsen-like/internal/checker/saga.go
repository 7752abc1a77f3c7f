package checker

import (
	"slices"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// The keys of the steps in a last look at a saga or a TCC transaction.
const (
	// KeyState is 0 if no saga is on record, or else one of the two below.
	KeyState    = "state"
	Completed   = 1
	Compensated = 2
	// KeyDone and KeyUndone count how often the part on the shards was applied and compensated.
	KeyDone   = "done"
	KeyUndone = "undone"
)

// The effects at a service. That of a saga's step is its number, and that of its compensation the negative.
const (
	Tried     = 1
	Confirmed = 2
	Cancelled = -1
)

// lastLook is what the final operation under a name found.
type lastLook struct {
	history.Op
	values  map[string]int64
	effects [][]int64
}

// eachName calls check with every name's last look, and with the operations before it.
func eachName(ops []history.Op, found *findings, check func(last lastLook, sends []history.Op)) {
	var names []string
	sends, looks := map[string][]history.Op{}, map[string]history.Op{}
	for _, op := range ops {
		switch {
		case op.Final && op.Outcome == history.OK:
			looks[op.Name] = op
		case !op.Final:
			if sends[op.Name] = append(sends[op.Name], op); len(sends[op.Name]) == 1 {
				names = append(names, op.Name)
			}
		}
	}
	for _, name := range names {
		op, looked := looks[name]
		if !looked {
			found.add("unchecked", sends[name], "Nobody looked at %s in the end.", name)
			continue
		}
		last := lastLook{Op: op, values: map[string]int64{}}
		for _, step := range op.Steps {
			if last.values[step.Key] = step.Value; step.Do == history.ReadList {
				last.effects = append(last.effects, step.List)
			}
		}
		check(last, sends[name])
	}
}

// told holds what clients heard against what came about.
func told(found *findings, last lastLook, sends []history.Op, took bool, denies func(history.Op) bool) {
	for _, op := range sends {
		if op.Outcome == history.OK && !took || op.Outcome == history.Fail && denies(op) && took {
			found.add("dishonest", about(op, last.Op), "%s was told the opposite of what became of %s.", op.Label(), op.Name)
		}
	}
}

// Sagas checks sagas that have a step on the shards, and then calls to services with the given numbers.
// The effects of each must be T1…Tn, or T1…Tj Cj…C1, as its state says.
func Sagas(ops []history.Op, calls []int64) []Anomaly {
	var found findings
	eachName(ops, &found, func(last lastLook, sends []history.Op) {
		state, effects := last.values[KeyState], slices.Concat(last.effects...)
		done, undone := last.values[KeyDone], last.values[KeyUndone]
		want, shards := calls, done == 1 && undone == 0
		if state != Completed {
			want = slices.Clone(calls[:min(len(calls), len(effects)/2)])
			for _, step := range slices.Backward(want) {
				want = append(want, -step)
			}
			shards = done == undone && (done == 1 || done == 0 && len(effects) == 0)
		}
		switch {
		case state == 0 && (done > 0 || len(effects) > 0 || slices.ContainsFunc(sends, func(op history.Op) bool { return op.Refused })):
			found.add("lost", about(last.Op), "%s ran, but is not on record.", last.Name)
		case !slices.Equal(effects, want):
			found.add("shape", about(last.Op), "The effects of %s are %v, which is no shape for its state.", last.Name, effects)
		case !shards:
			found.add("not-once", about(last.Op), "The shards applied %s %d times, and compensated it %d times.", last.Name, done, undone)
		}
		told(&found, last, sends, state == Completed, func(op history.Op) bool { return op.Refused })
	})
	return found
}

// Reservations checks transactions that each reserve at services and count
// themselves on the shards. All of one's reservations must end as its count says.
func Reservations(ops []history.Op) []Anomaly {
	var found findings
	eachName(ops, &found, func(last lastLook, sends []history.Op) {
		done := last.values[KeyDone]
		if done > 1 {
			found.add("not-once", about(last.Op), "The shards applied %s %d times.", last.Name, done)
		}
		for _, effects := range last.effects {
			switch {
			case slices.Equal(effects, []int64{Tried}):
				found.add("left", about(last.Op), "A reservation of %s was neither confirmed nor cancelled.", last.Name)
			case done > 0 && slices.Equal(effects, []int64{Tried, Confirmed}):
			case done == 0 && (len(effects) == 0 || slices.Equal(effects, []int64{Tried, Cancelled})):
			default:
				found.add("torn", about(last.Op), "The shards applied %s %d times, but a reservation went through %v.", last.Name, done, effects)
			}
		}
		told(&found, last, sends, done > 0, func(history.Op) bool { return true })
	})
	return found
}
