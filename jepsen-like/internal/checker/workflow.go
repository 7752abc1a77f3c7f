package checker

import (
	"fmt"
	"slices"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// ViaCancel marks a cancel of a workflow's run that was acknowledged.
const ViaCancel = "cancel"

// Workflows checks runs whose atomic steps enter the numbers from 1 up to last in every store, and whose undos enter the negatives.
// The first and the last step run alone, and the others side by side. A last look has each database's entries in their order, and
// the shards' count of each number under that number.
func Workflows(ops []history.Op, last int64) []Anomaly {
	var found findings
	eachName(ops, &found, func(look lastLook, all []history.Op) {
		state := look.values[KeyState]
		sends := slices.DeleteFunc(slices.Clone(all), func(op history.Op) bool { return op.Via == ViaCancel })
		if len(sends) < len(all) && state != Compensated {
			found.add("not-cancelled", append(all, look.Op), "A cancel of %s was acknowledged, and it is not compensated.", look.Name)
		}
		for _, entries := range look.effects {
			for number := -last; number <= last; number++ {
				if count, counted := countOf(entries, number), look.values[fmt.Sprint(number)]; count > 1 || counted > 1 {
					found.add("not-once", about(look.Op), "%s has entered %d more than once.", look.Name, number)
				} else if count != counted {
					found.add("torn", about(look.Op), "%s has entered %d in some stores only.", look.Name, number)
				}
			}
			if !wellShaped(entries, state, last) {
				found.add("shape", about(look.Op), "The entries of %s are %v, which is no shape for its state.", look.Name, entries)
			}
		}
		told(&found, look, sends, state == Completed, func(op history.Op) bool { return op.Refused })
	})
	return found
}

func countOf(entries []int64, number int64) (count int64) {
	for _, entry := range entries {
		if entry == number {
			count++
		}
	}
	return count
}

// wellShaped allows any order among the steps that run side by side, and among their undos.
func wellShaped(entries []int64, state, last int64) bool {
	var done, undone []int64
	rank := func(number int64) int64 {
		if number > 1 && number < last {
			return 2
		}
		return number
	}
	for _, entry := range entries {
		switch {
		case entry > 0 && len(undone) > 0:
			return false
		case entry > 0:
			done = append(done, rank(entry))
		default:
			undone = append(undone, rank(-entry))
		}
	}
	slices.Reverse(undone)
	inOrder := slices.IsSorted(done) && (len(done) == 0 || done[0] == 1) && (!slices.Contains(done, last) || int64(len(done)) == last)
	switch state {
	case Completed:
		return inOrder && int64(len(done)) == last && len(undone) == 0
	case Compensated:
		return inOrder && slices.Equal(done, undone) && !slices.ContainsFunc(entries, func(n int64) bool { return !slices.Contains(entries, -n) })
	default:
		return len(entries) == 0
	}
}
