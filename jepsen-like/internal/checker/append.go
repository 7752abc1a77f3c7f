package checker

import (
	"maps"
	"slices"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// Append checks that transactions of Append and ReadList steps are strictly
// serializable, by the method of Elle (Kingsbury and Alvaro, 2020). A list shows
// the order of all its writes, so the dependencies between transactions can be
// read off the history, and they must form no cycle. The anomalies have Adya's
// names, with "-realtime" if the cycle needs the order of the clock.
//
// Reads of snapshots have to fit into an order too, which need not be the clock's. Snapshots checks the rest.
func Append(ops []history.Op) []Anomaly {
	strict := slices.DeleteFunc(slices.Clone(ops), func(op history.Op) bool { return op.Snapshot != nil })
	if found := findCycles(strict, true); len(found) > 0 || len(strict) == len(ops) {
		return found
	}
	return findCycles(ops, false)
}

func findCycles(ops []history.Op, realTime bool) []Anomaly {
	c := &appendCheck{ops: ops, lists: map[string]*list{}, committed: make([]bool, len(ops)), graph: newGraph(len(ops))}
	for i := range ops {
		c.collectAppends(i)
	}
	for i, op := range ops {
		if op.Outcome == history.OK {
			c.committed[i] = true
			c.collectReads(i)
		}
	}
	keys := slices.Sorted(maps.Keys(c.lists))
	// Only after all keys is it known which unknown transactions committed.
	keys = slices.DeleteFunc(keys, func(key string) bool { return !c.checkVersions(key) })
	for _, key := range keys {
		c.addDependencies(key)
	}
	if realTime {
		c.graph.addRealTime(ops, c.committed)
	}
	for _, cycle := range c.graph.cycles() {
		kind, story, involved := tell(cycle, ops)
		c.found.add(kind, involved, "%s", story)
	}
	return c.found
}

type appendCheck struct {
	ops       []history.Op
	lists     map[string]*list
	committed []bool // OK, or unknown and seen
	graph     *graph
	found     findings
}

// list is all that happened to one key. Operations are indexes into the history.
type list struct {
	writers map[int64]writer
	reads   []listRead
	// longest is the order of the key's versions, as far as anybody saw.
	longest listRead
}

type writer struct {
	op int
	// intermediate means that the same transaction appended to the key again.
	intermediate bool
}

type listRead struct {
	op     int
	values []int64
	// foreign is how many of the values came before the reader's own appends.
	foreign int
}

func (c *appendCheck) list(key string) *list {
	if c.lists[key] == nil {
		c.lists[key] = &list{writers: map[int64]writer{}}
	}
	return c.lists[key]
}

func (c *appendCheck) collectAppends(i int) {
	steps := c.ops[i].Steps
	for at, step := range steps {
		if step.Do == history.Append {
			again := slices.ContainsFunc(steps[at+1:], func(later history.Step) bool { return later.Do == history.Append && later.Key == step.Key })
			c.list(step.Key).writers[step.Value] = writer{i, again}
		}
	}
}

func (c *appendCheck) collectReads(i int) {
	op := c.ops[i]
	own := map[string][]int64{}
	for _, step := range op.Steps {
		if step.Do == history.Append {
			own[step.Key] = append(own[step.Key], step.Value)
			continue
		}
		l := c.list(step.Key)
		foreign := len(step.List) - len(own[step.Key])
		if foreign < 0 || !slices.Equal(step.List[foreign:], own[step.Key]) ||
			slices.ContainsFunc(step.List[:foreign], func(value int64) bool { w, ok := l.writers[value]; return ok && w.op == i }) {
			c.found.add("internal", about(op), "%s read %s as %v, having itself appended %v so far.", op.Label(), step.Key, step.List, own[step.Key])
			continue
		}
		read := listRead{i, step.List, foreign}
		l.reads = append(l.reads, read)
		if len(read.values) > len(l.longest.values) {
			l.longest = read
		}
	}
}

// checkVersions reports whether the key's reads agree on one order of real writes.
func (c *appendCheck) checkVersions(key string) bool {
	l := c.lists[key]
	longest := c.ops[l.longest.op]
	for _, read := range l.reads {
		reader := c.ops[read.op]
		if !slices.Equal(read.values, l.longest.values[:len(read.values)]) {
			c.found.add("incompatible-order", about(reader, longest), "%s read %s as %v and %s as %v, and neither begins with the other.",
				reader.Label(), key, read.values, longest.Label(), l.longest.values)
			return false
		}
		if read.foreign > 0 {
			if w := l.writers[read.values[read.foreign-1]]; w.intermediate {
				c.found.add("G1b", about(c.ops[w.op], reader), "%s read %s as %v, which is the middle of %s.",
					reader.Label(), key, read.values, c.ops[w.op].Label())
			}
		}
	}
	seen := map[int64]bool{}
	for _, value := range l.longest.values {
		switch w, written := l.writers[value]; {
		case !written:
			c.found.add("garbage", about(longest), "%s read %d in %s, which nobody appended.", longest.Label(), value, key)
		case seen[value]:
			c.found.add("duplicate", about(c.ops[w.op], longest), "%s read %d twice in %s.", longest.Label(), value, key)
		case c.ops[w.op].Outcome == history.Fail:
			c.found.add("G1a", about(c.ops[w.op], longest), "%s read %d in %s, though %s, which appended it, aborted.",
				longest.Label(), value, key, c.ops[w.op].Label())
		default:
			seen[value], c.committed[w.op] = true, true
		}
	}
	if len(seen) != len(l.longest.values) {
		return false
	}
	c.checkOwnOrder(key)
	return true
}

// checkOwnOrder finds a transaction's appends to one key reordered, or the earlier one lost.
func (c *appendCheck) checkOwnOrder(key string) {
	l := c.lists[key]
	shown := map[int]int{}
	for _, value := range l.longest.values {
		w := l.writers[value].op
		appends := slices.DeleteFunc(slices.Clone(c.ops[w].Steps), func(step history.Step) bool { return step.Do != history.Append || step.Key != key })
		if appends[shown[w]].Value != value {
			c.found.add("torn-write", about(c.ops[w], c.ops[l.longest.op]), "%s read %s as %v, which is not the order in which %s appended.",
				c.ops[l.longest.op].Label(), key, l.longest.values, c.ops[w].Label())
			return
		}
		shown[w]++
	}
}

func (c *appendCheck) addDependencies(key string) {
	l := c.lists[key]
	order := l.longest.values
	unseen := maps.Clone(l.writers)
	for _, value := range order {
		delete(unseen, value)
	}
	maps.DeleteFunc(unseen, func(_ int64, w writer) bool { return !c.committed[w.op] })
	// A committed append that nobody saw comes after all that anybody saw.
	last := slices.Sorted(maps.Keys(unseen))
	next := func(length int) []int64 {
		if length < len(order) {
			return order[length : length+1]
		}
		return last
	}
	for i, value := range order {
		for _, later := range next(i + 1) {
			c.graph.add(edge{l.writers[value].op, l.writers[later].op, writeWrite, key, later})
		}
	}
	for _, read := range l.reads {
		if read.foreign > 0 {
			value := order[read.foreign-1]
			c.graph.add(edge{l.writers[value].op, read.op, writeRead, key, value})
		}
		for _, later := range next(read.foreign) {
			c.graph.add(edge{read.op, l.writers[later].op, readWrite, key, later})
		}
	}
}
