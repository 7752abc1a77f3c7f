package checker

import (
	"maps"
	"slices"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// Outbox checks transactions that each append a number to an aggregate's list,
// and emit it as an event. The last read has each list, and as a Scan of the same
// key the events at the broker. Their first deliveries must be that list.
func Outbox(ops []history.Op) []Anomaly {
	var found findings
	emitters, aggregates := map[int64]history.Op{}, map[string]bool{}
	lists := map[history.Action]map[string][]int64{history.ReadList: {}, history.Scan: {}}
	for _, op := range ops {
		for _, step := range op.Steps {
			if aggregates[step.Key] = true; step.Do == history.Append {
				emitters[step.Value] = op
			} else if op.Final && op.Outcome == history.OK && lists[step.Do] != nil {
				lists[step.Do][step.Key] = step.List
			}
		}
	}
	arrived := map[int64]bool{}
	for _, aggregate := range slices.Sorted(maps.Keys(aggregates)) {
		committed, next := lists[history.ReadList][aggregate], 0
		places := map[int64]int{}
		for place, number := range committed {
			places[number] = place
		}
		for _, number := range lists[history.Scan][aggregate] {
			switch place, known := places[number]; {
			case !known || emitters[number].Outcome == history.Fail:
				found.add("phantom", about(emitters[number]), "The event %d of %s was delivered, but did not commit.", number, aggregate)
			case arrived[number]:
			case place < next:
				found.add("disorder", about(emitters[number], emitters[committed[next-1]]),
					"The event %d of %s committed before %d, but was first delivered after it.", number, aggregate, committed[next-1])
			default:
				next = place + 1
			}
			arrived[number] = true
		}
		for _, number := range committed {
			if !arrived[number] && emitters[number].Outcome != history.OK {
				found.add("lost", about(emitters[number]), "The event %d of %s committed, but was never delivered.", number, aggregate)
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(emitters)) {
		if op := emitters[number]; op.Outcome == history.OK && !arrived[number] {
			found.add("lost", about(op), "%s was told that it committed, but its event was never delivered.", op.Label())
		}
	}
	return found
}
