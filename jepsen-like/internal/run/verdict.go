package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/jepsen-like/internal/checker"
	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/workload"
)

const (
	// leastWritesPerSecond is far below a sound cluster's rate on a busy machine.
	// Reads do not count: a cluster that commits nothing is trivially consistent.
	leastWritesPerSecond = 5
	// longestStall is the "within seconds" of the promise not to block: an
	// election, a lease and recovery's grace, with room to spare.
	longestStall = 10 * time.Second
)

// Result is a judged run.
type Result struct {
	Record
	History   []history.Op
	Anomalies []checker.Anomaly
	Tally     Tally
}

// Valid means that the run proves something, and that it is good.
func (r *Result) Valid() bool { return len(r.Anomalies) == 0 && len(r.Problems) == 0 }

// Tally counts the transactions and faults of one run, or of several.
type Tally struct {
	Committed, Failed, Unknown int
	// Writes are those of the committed that changed something.
	Writes       int
	Hits, Misses int
	// Failovers counts those of the hits, by the fault's name.
	Failovers map[string]int
}

// Transactions counts them whatever their outcome.
func (t Tally) Transactions() int { return t.Committed + t.Failed + t.Unknown }

// Plus adds two tallies.
func (t Tally) Plus(u Tally) Tally {
	failovers := map[string]int{}
	maps.Copy(failovers, t.Failovers)
	for name, count := range u.Failovers {
		failovers[name] += count
	}
	return Tally{t.Committed + u.Committed, t.Failed + u.Failed, t.Unknown + u.Unknown, t.Writes + u.Writes, t.Hits + u.Hits, t.Misses + u.Misses, failovers}
}

func (t Tally) String() string {
	text := fmt.Sprintf("%d faults (%d more missed), %d transactions (%d committed, %d failed, %d unknown)",
		t.Hits, t.Misses, t.Transactions(), t.Committed, t.Failed, t.Unknown)
	if len(t.Failovers) == 0 {
		return text
	}
	total, kinds := 0, []string{}
	for _, name := range slices.Sorted(maps.Keys(t.Failovers)) {
		total, kinds = total+t.Failovers[name], append(kinds, fmt.Sprint(t.Failovers[name], " ", name))
	}
	return fmt.Sprintf("%s, %d fail-overs (%s)", text, total, strings.Join(kinds, ", "))
}

func judge(record Record, ops []history.Op, kind workload.Workload) *Result {
	r := &Result{Record: record, History: ops, Anomalies: kind.Check(ops), Tally: tally(ops, record.Blows)}
	if least := max(1, int(leastWritesPerSecond*r.Calm.Seconds())/max(1, kind.CommitsPerWrite)); r.Tally.Writes < least {
		r.note(fmt.Errorf("only %d writes committed; a run of this length needs %d", r.Tally.Writes, least))
	}
	for _, family := range r.Families {
		if !slices.ContainsFunc(r.Blows, func(b fault.Blow) bool { return b.Family == family && b.Hit }) {
			r.note(fmt.Errorf("no %s fault hit anything", family))
		}
	}
	r.note(r.stall())
	return r
}

func committedWrite(op history.Op) bool {
	return op.Outcome == history.OK && op.Writes() && !op.Replayed
}

func tally(ops []history.Op, blows []fault.Blow) (t Tally) {
	for _, op := range ops {
		switch {
		case op.Via == workload.ViaLookup:
		case op.Outcome == history.OK:
			t.Committed++
		case op.Outcome == history.Fail:
			t.Failed++
		default:
			t.Unknown++
		}
		if committedWrite(op) {
			t.Writes++
		}
	}
	t.Failovers = map[string]int{}
	for _, blow := range blows {
		if !blow.Hit {
			t.Misses++
		} else if t.Hits++; blow.Family == workload.Failover {
			t.Failovers[blow.Name]++
		}
	}
	return t
}

// stall finds a long time between two commits that the faults do not account for.
func (r *Result) stall() error {
	commits := []time.Duration{0, r.Calm}
	for _, op := range r.History {
		if committedWrite(op) {
			commits = append(commits, op.Completed)
		}
	}
	slices.Sort(commits)
	for i, end := range commits[1:] {
		if start := commits[i]; end-start > longestStall && r.faultless(start, end) > longestStall {
			return fmt.Errorf("no write committed from %.1f s to %.1f s, though %.1f s of that had no fault",
				start.Seconds(), end.Seconds(), r.faultless(start, end).Seconds())
		}
	}
	return nil
}

// faultless is how much of an interval no fault covers.
func (r *Result) faultless(start, end time.Duration) (free time.Duration) {
	for _, blow := range slices.SortedFunc(slices.Values(r.Blows), func(a, b fault.Blow) int { return cmp.Compare(a.Began, b.Began) }) {
		free += max(0, min(blow.Began, end)-start)
		start = max(start, blow.Ended)
	}
	return free + max(0, end-start)
}
