package checker

import "github.com/decree/decree/jepsen-like/internal/history"

// WriteSkew checks transactions that each Read one whole rota of on-call flags,
// and go off call only if they saw somebody else on. Run one at a time, they
// never leave a rota empty.
func WriteSkew(ops []history.Op) []Anomaly {
	var found findings
	for _, op := range ops {
		var reads, onCall int64
		for _, step := range op.Steps {
			if step.Do == history.Read {
				reads++
				onCall += step.Value
			}
		}
		if op.Outcome == history.OK && reads > 0 && onCall == 0 {
			found.add("write-skew", about(op), "%s saw nobody on call, though each who left had seen another stay.", op.Label())
		}
	}
	return found
}

// Phantoms checks transactions that each Scan a prefix, and insert under it only
// if they saw fewer keys than the limit. Run one at a time, they never pass it.
func Phantoms(ops []history.Op, limit int) []Anomaly {
	var found findings
	for _, op := range ops {
		for _, step := range op.Steps {
			if op.Outcome == history.OK && step.Do == history.Scan && len(step.List) > limit {
				found.add("phantom", about(op), "%s saw %d keys under %s, though each insert had seen fewer than %d.",
					op.Label(), len(step.List), step.Key, limit)
			}
		}
	}
	return found
}
