package checker

import (
	"fmt"
	"slices"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// Snapshots checks the reads of snapshots among transactions of Add steps on keys that began with the
// opening value, or of Append steps. A snapshot must have:
//
//   - every transaction that was acknowledged before it was asked for, and none that began after it was given;
//   - exactly the transactions whose timestamps are not above its own, each whole;
//   - the same values at every read.
func Snapshots(ops []history.Op, opening int64) []Anomaly {
	c := snapshotCheck{opening: opening, writes: map[string][]keyWrite{}, first: map[[2]string]keyWrite{}}
	for i := range ops {
		for _, step := range ops[i].Steps {
			if step.Do == history.Add || step.Do == history.Append {
				c.writes[step.Key] = append(c.writes[step.Key], keyWrite{&ops[i], step})
			}
		}
	}
	for i, op := range ops {
		if op.Snapshot == nil || op.Outcome != history.OK {
			continue
		}
		shown := map[*history.Op]bool{}
		for _, read := range op.Steps {
			if c.checkRepeat(&ops[i], read); read.Do == history.ReadList {
				c.checkList(&ops[i], read, shown)
			} else {
				c.checkSum(&ops[i], read)
			}
		}
	}
	return c.found
}

type snapshotCheck struct {
	opening int64
	writes  map[string][]keyWrite
	first   map[[2]string]keyWrite // the first read, by timestamp and key
	found   findings
}

// keyWrite is a step, and its transaction.
type keyWrite struct {
	op *history.Op
	history.Step
}

// due returns why a snapshot must have a transaction, and why it must not. Either may be empty.
func due(snapshot, op *history.Op) (has, lacks string) {
	switch {
	case op.Outcome == history.Fail:
		return "", "it has aborted"
	case op.Outcome == history.OK && op.Completed < snapshot.Snapshot.Asked:
		has = "it was acknowledged before"
	case snapshot.Snapshot.Given != 0 && op.Invoked > snapshot.Snapshot.Given:
		lacks = "it began afterwards"
	}
	if op.At != "" && op.At <= snapshot.At {
		has = "its timestamp is not above the snapshot's"
	} else if op.At != "" {
		lacks = "its timestamp is above the snapshot's"
	}
	return has, lacks
}

func (c *snapshotCheck) checkRepeat(op *history.Op, read history.Step) {
	key := [2]string{op.At, read.Key}
	if read.Do == history.ReadList {
		key[1] = fmt.Sprint(read.Key, " above ", read.Value)
	}
	if first, repeated := c.first[key]; !repeated {
		c.first[key] = keyWrite{op, read}
	} else if first.Value != read.Value || !slices.Equal(first.List, read.List) {
		c.found.add("unrepeatable", about(*first.op, *op), "At one timestamp, %s had %v and %s %v.", first.op.Label(), first.Step, op.Label(), read)
	}
}

func (c *snapshotCheck) checkList(op *history.Op, read history.Step, shown map[*history.Op]bool) {
	for _, w := range c.writes[read.Key] {
		if w.Value <= read.Value {
			continue
		}
		there := slices.Contains(read.List, w.Value)
		switch has, lacks := due(op, w.op); {
		case has != "" && !there:
			c.found.add("stale-snapshot", about(*w.op, *op), "%s lacks %s in %s, though %s.", op.Label(), w.op.Label(), read.Key, has)
		case lacks != "" && there:
			c.found.add("future-snapshot", about(*w.op, *op), "%s has %s in %s, though %s.", op.Label(), w.op.Label(), read.Key, lacks)
		}
		if elsewhere, seen := shown[w.op]; seen && elsewhere != there {
			c.found.add("torn-snapshot", about(*w.op, *op), "%s has only a part of %s.", op.Label(), w.op.Label())
		}
		shown[w.op] = there
	}
}

func (c *snapshotCheck) checkSum(op *history.Op, read history.Step) {
	low, high := c.opening, c.opening
	for _, w := range c.writes[read.Key] {
		switch has, lacks := due(op, w.op); {
		case has != "" && lacks != "":
			c.found.add("misordered-snapshot", about(*w.op, *op), "%s must have %s, since %s, and must not, since %s.", op.Label(), w.op.Label(), has, lacks)
			return
		case has != "":
			low, high = low+w.Value, high+w.Value
		case lacks == "":
			low, high = low+min(w.Value, 0), high+max(w.Value, 0)
		}
	}
	if read.Value < low || read.Value > high {
		c.found.add("wrong-snapshot", about(*op), "%s saw %s at %d, but the transactions up to its timestamp leave it from %d to %d.", op.Label(), read.Key, read.Value, low, high)
	}
}
