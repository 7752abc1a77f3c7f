package checker

import "github.com/decree/decree/jepsen-like/internal/history"

// Bank checks transfers (Add steps) and audits (a Read of every account, and
// nothing else) among accounts that each began with the opening balance. Every
// audit must sum up and show no debt, and a Final one must show every transfer
// that committed and none that failed.
func Bank(ops []history.Op, accounts int, opening int64) []Anomaly {
	var found findings
	least, most := balanceChanges(ops)
	for _, op := range ops {
		if op.Outcome != history.OK || op.Writes() {
			continue
		}
		var total int64
		seen := map[string]bool{}
		for _, read := range op.Steps {
			total += read.Value
			seen[read.Key] = true
			if read.Value < 0 {
				found.add("overdraft", about(op), "%s saw %s at %d.", op.Label(), read.Key, read.Value)
			}
			if low, high := opening+least[read.Key], opening+most[read.Key]; op.Final && (read.Value < low || read.Value > high) {
				found.add("wrong-balance", about(op), "%s ended at %d, but its transfers leave it from %d to %d.", read.Key, read.Value, low, high)
			}
		}
		if want := int64(accounts) * opening; total != want || len(seen) != accounts {
			found.add("wrong-total", about(op), "%s saw %d in %d accounts, but the bank holds %d in %d.", op.Label(), total, len(seen), want, accounts)
		}
	}
	return found
}

// balanceChanges bounds each account's change, whichever unknown transfers committed.
func balanceChanges(ops []history.Op) (least, most map[string]int64) {
	least, most = map[string]int64{}, map[string]int64{}
	for _, op := range ops {
		for _, step := range op.Steps {
			switch {
			case step.Do != history.Add:
			case op.Outcome == history.OK:
				least[step.Key] += step.Value
				most[step.Key] += step.Value
			case op.Outcome == history.Unknown:
				least[step.Key] += min(0, step.Value)
				most[step.Key] += max(0, step.Value)
			}
		}
	}
	return least, most
}
