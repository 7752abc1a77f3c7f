package checker

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/decree/decree/jepsen-like/internal/history"
)

const (
	// searchBudget bounds the search for a short cycle, in starts times the size
	// of the component. Any one start finds some cycle.
	searchBudget = 200_000
	// A cycle with fewer anti-dependencies is the graver anomaly, however long it is.
	readWriteCost = 1 << 20
)

// cycles returns a short cycle from each of the first few components, under the
// fewest relations that make one there.
func (g *graph) cycles() (cycles [][]edge) {
	told := map[int]bool{}
	for upTo := writeWrite; upTo <= realTime; upTo++ {
		fresh := slices.DeleteFunc(g.components(upTo), func(members []int) bool {
			return slices.ContainsFunc(members, func(member int) bool { return told[member] })
		})
		for i, members := range fresh {
			told[members[0]] = true
			if i < maxPerKind {
				cycles = append(cycles, g.shortCycle(members, upTo))
			}
		}
	}
	return cycles
}

func (g *graph) shortCycle(members []int, upTo relation) (best []edge) {
	bestCost := math.MaxInt
	for _, start := range members[:min(len(members), 1+searchBudget/len(members))] {
		if start >= g.ops {
			break
		}
		if cycle, cost := g.cycleThrough(start, members, upTo); cost < bestCost {
			best, bestCost = cycle, cost
		}
	}
	return best
}

func (g *graph) cost(e edge) int {
	switch {
	case e.from >= g.ops:
		return 0
	case e.relation == readWrite:
		return readWriteCost
	case e.relation == realTime:
		return 2
	default:
		return 1
	}
}

// cycleThrough is Dijkstra's search from a vertex back to itself.
func (g *graph) cycleThrough(start int, members []int, upTo relation) ([]edge, int) {
	type arrival struct {
		cost int
		by   edge
	}
	queue := btree.NewBTreeG(func(a, b arrival) bool { return a.cost < b.cost || a.cost == b.cost && a.by.to < b.by.to })
	reached := map[int]edge{}
	at := arrival{by: edge{to: start}}
	for {
		for _, e := range g.out[at.by.to] {
			if _, inside := slices.BinarySearch(members, e.to); inside && e.relation <= upTo {
				queue.Set(arrival{at.cost + g.cost(e), e})
			}
		}
		for again := true; again; _, again = reached[at.by.to] {
			at, _ = queue.PopMin() // never empty, since the component leads back to start
		}
		if reached[at.by.to] = at.by; at.by.to == start {
			return g.pathTo(start, reached), at.cost
		}
	}
}

// pathTo walks back from start to start, and folds each run of moments into one edge.
func (g *graph) pathTo(start int, reached map[int]edge) (path []edge) {
	for to := start; len(path) == 0 || to != start; to = path[len(path)-1].from {
		e := reached[to]
		for e.from >= g.ops {
			e.from = reached[e.from].from
		}
		path = append(path, e)
	}
	slices.Reverse(path)
	return path
}

// tell names a cycle, and puts it in words.
func tell(cycle []edge, ops []history.Op) (kind, story string, involved []history.Op) {
	count := map[relation]int{}
	lines := []string{"These transactions cannot be put in any order."}
	for _, e := range cycle {
		count[e.relation]++
		involved = append(involved, ops[e.from])
		from, to := ops[e.from].Label(), ops[e.to].Label()
		var because string
		switch e.relation {
		case writeWrite:
			because = fmt.Sprintf("%s appended %d to %s after %s's append", to, e.value, e.key, from)
		case writeRead:
			because = fmt.Sprintf("%s read the %d that %s appended to %s", to, e.value, from, e.key)
		case readWrite:
			because = fmt.Sprintf("%s read %s without the %d that %s appended", from, e.key, e.value, to)
		case realTime:
			because = fmt.Sprintf("%s had ended when %s began", from, to)
		}
		lines = append(lines, fmt.Sprintf("%s is before %s, because %s.", from, to, because))
	}
	switch {
	case count[readWrite] > 1:
		kind = "G2"
	case count[readWrite] == 1:
		kind = "G-single"
	case count[writeRead] > 0:
		kind = "G1c"
	default:
		kind = "G0"
	}
	if count[realTime] > 0 {
		kind += "-realtime"
	}
	return kind, strings.Join(lines, "\n"), involved
}
