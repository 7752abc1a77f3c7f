package checker

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/decree/decree/jepsen-like/internal/history"
)

const (
	// searchLimit is for one key. The search is exponential in its unknown writes.
	searchLimit = time.Minute
	// shownOps is how many operations are shown on each side of where a search got stuck.
	shownOps = 4
)

// Register checks that operations of one Read, Write or Swap each are
// linearizable. A key begins at 0. A search that runs out of time is an anomaly
// too, since it proves nothing.
func Register(ops []history.Op) []Anomaly {
	byKey := map[string][]porcupine.Operation{}
	for _, op := range ops {
		if len(op.Steps) == 0 || op.Outcome == history.Fail && !op.Refused || op.Outcome == history.Unknown && !op.Writes() {
			continue
		}
		call := porcupine.Operation{Input: op, Call: int64(op.Invoked), Return: int64(op.Completed)}
		if op.Outcome == history.Unknown {
			call.Return = math.MaxInt64 // taking effect last is as good as never
		}
		byKey[op.Steps[0].Key] = append(byKey[op.Steps[0].Key], call)
	}
	var found findings
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		byKey[key] = withoutImplied(byKey[key])
		// An order without them is one in which they come last, and is far quicker to find.
		if porcupine.CheckOperationsTimeout(registerModel, withoutUnseen(byKey[key]), searchLimit) == porcupine.Ok {
			continue
		}
		switch porcupine.CheckOperationsTimeout(registerModel, byKey[key], searchLimit) {
		case porcupine.Illegal:
			ordered, stuck := longestOrder(byKey[key])
			found.add("not-linearizable", slices.Concat(ordered[max(0, len(ordered)-shownOps):], stuck[:min(len(stuck), shownOps)]),
				"No order of the %d operations on %s fits their results and times. The longest ends after %d, with no place for %s.",
				len(byKey[key]), key, len(ordered), stuck[0].Label())
		case porcupine.Unknown:
			found.add("undecided", nil, "The search for an order of the operations on %s took more than %v.", key, searchLimit)
			return found // with too many clients, every other key would take as long
		case porcupine.Ok:
		}
	}
	return found
}

// withoutImplied leaves out what fits into any order of the rest. Each such
// operation changes nothing, and would double the search while it lasts.
func withoutImplied(calls []porcupine.Operation) (needed []porcupine.Operation) {
	possible := map[int64]bool{0: true}
	for _, call := range calls {
		if op := call.Input.(history.Op); op.Writes() && !op.Refused {
			possible[op.Steps[0].Value] = true
		}
	}
	for _, call := range calls {
		op := call.Input.(history.Op)
		step := op.Steps[0]
		// It can stand right beside a read of the same value that lies within it.
		encloses := func(other porcupine.Operation) bool {
			return other.Input.(history.Op).Steps[0].Do == history.Read && other.Input.(history.Op).Steps[0].Value == step.Value &&
				call.Call <= other.Call && other.Return <= call.Return && (call.Call != other.Call || call.Return != other.Return)
		}
		bound := step.Do == history.Swap && op.Refused && !possible[step.Expected] // to fail, wherever it stands
		if !bound && (step.Do != history.Read || !slices.ContainsFunc(calls, encloses)) {
			needed = append(needed, call)
		}
	}
	return needed
}

// withoutUnseen leaves out the unknown writes whose values nothing shows.
func withoutUnseen(calls []porcupine.Operation) []porcupine.Operation {
	seen := map[int64]bool{}
	unseen := func(call porcupine.Operation) bool {
		op := call.Input.(history.Op)
		return op.Outcome == history.Unknown && !seen[op.Steps[0].Value]
	}
	// A swap that is seen shows the value before it too.
	for count := -1; count < len(seen); {
		count = len(seen)
		for _, call := range calls {
			switch op := call.Input.(history.Op); {
			case op.Steps[0].Do == history.Read:
				seen[op.Steps[0].Value] = true
			case op.Steps[0].Do == history.Swap && !op.Refused && !unseen(call):
				seen[op.Steps[0].Expected] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(calls), unseen)
}

var registerModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) { return stepRegister(state.(int64), input.(history.Op)) },
}

func stepRegister(value int64, op history.Op) (legal bool, next int64) {
	switch step := op.Steps[0]; {
	case step.Do == history.Read:
		return step.Value == value, value
	case step.Do == history.Write:
		return !op.Refused, step.Value
	case step.Expected == value:
		return !op.Refused, step.Value
	default:
		return op.Outcome != history.OK, value
	}
}

// longestOrder splits an illegal history into its longest legal order and the rest, earliest first.
func longestOrder(calls []porcupine.Operation) (ordered, stuck []history.Op) {
	_, info := porcupine.CheckOperationsVerbose(registerModel, calls, searchLimit)
	var longest []int
	for _, order := range info.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	for _, i := range longest {
		ordered = append(ordered, calls[i].Input.(history.Op))
	}
	var rest []porcupine.Operation
	for i, call := range calls {
		if !slices.Contains(longest, i) {
			rest = append(rest, call)
		}
	}
	slices.SortFunc(rest, func(a, b porcupine.Operation) int { return cmp.Compare(a.Return, b.Return) })
	for _, call := range rest {
		stuck = append(stuck, call.Input.(history.Op))
	}
	return ordered, stuck
}
