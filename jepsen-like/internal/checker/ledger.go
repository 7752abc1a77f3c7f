package checker

import "github.com/decree/decree/jepsen-like/internal/history"

// Ledgers checks transactions that Append to several ledgers, against a Final
// ReadList of each, in any order. A transaction is in all of its ledgers or in
// none, as its client heard, and nothing else is.
func Ledgers(ops []history.Op) []Anomaly {
	var found findings
	unclaimed := map[string]map[int64]int{}
	for _, op := range ops {
		for _, step := range op.Steps {
			if step.Do == history.ReadList && op.Final && op.Outcome == history.OK {
				unclaimed[step.Key] = map[int64]int{}
				for _, entry := range step.List {
					unclaimed[step.Key][entry]++
				}
			}
		}
	}
	for _, op := range ops {
		var in, out []string
		for _, step := range op.Steps {
			switch ledger := unclaimed[step.Key]; {
			case step.Do != history.Append:
			case ledger == nil:
				found.add("unresolved", about(op), "The history ends without a last read of %s.", step.Key)
			case ledger[step.Value] > 0:
				ledger[step.Value]--
				in = append(in, step.Key)
			default:
				out = append(out, step.Key)
			}
		}
		switch {
		case len(in) > 0 && len(out) > 0:
			found.add("split-outcome", about(op), "%s is in %v, but not in %v.", op.Label(), in, out)
		case len(out) > 0 && op.Outcome == history.OK:
			found.add("lost-commit", about(op), "%s heard that it committed, but is not in %v.", op.Label(), out)
		case len(in) > 0 && op.Outcome == history.Fail:
			found.add("aborted-but-applied", about(op), "%s heard that it failed, but is in %v.", op.Label(), in)
		}
	}
	for name, ledger := range unclaimed {
		for entry, times := range ledger {
			if times > 0 {
				found.add("garbage", nil, "%s has %d more often than anyone put it there.", name, entry)
			}
		}
	}
	return found
}
