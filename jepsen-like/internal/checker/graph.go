package checker

import (
	"cmp"
	"slices"
	"sort"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// relation is why one transaction must come before another. The graph is
// searched under ever more of them, in this order.
type relation uint8

const (
	writeWrite relation = iota // the later one overwrote it
	writeRead                  // the later one read what it wrote
	readWrite                  // the later one overwrote what it read
	realTime                   // the later one began after it had ended
)

type edge struct {
	from, to int
	relation relation
	key      string
	value    int64
}

// graph has a vertex for each operation, and after those one for each moment at
// which one completed. The moments keep real-time order linear in size.
type graph struct {
	ops int
	out [][]edge
}

func newGraph(ops int) *graph { return &graph{ops, make([][]edge, ops)} }

func (g *graph) add(e edge) {
	if e.from != e.to {
		g.out[e.from] = append(g.out[e.from], e)
	}
}

func (g *graph) addRealTime(ops []history.Op, committed []bool) {
	var ended []int
	for i, op := range ops {
		if op.Outcome == history.OK {
			ended = append(ended, i)
		}
	}
	slices.SortStableFunc(ended, func(a, b int) int { return cmp.Compare(ops[a].Completed, ops[b].Completed) })
	g.out = append(g.out, make([][]edge, len(ended))...)
	for moment, op := range ended {
		g.add(edge{from: op, to: g.ops + moment, relation: realTime})
		if moment > 0 {
			g.add(edge{from: g.ops + moment - 1, to: g.ops + moment, relation: realTime})
		}
	}
	for i, op := range ops {
		before := sort.Search(len(ended), func(moment int) bool { return ops[ended[moment]].Completed >= op.Invoked })
		if committed[i] && before > 0 {
			g.add(edge{from: g.ops + before - 1, to: i, relation: realTime})
		}
	}
}

// components returns the strongly connected components that hold a cycle of
// relations up to the given one. It is Tarjan's algorithm with a stack of its
// own, since a path can be as long as the history.
func (g *graph) components(upTo relation) (components [][]int) {
	type frame struct{ vertex, nextEdge, openAt int }
	index, low := make([]int, len(g.out)), make([]int, len(g.out))
	closed := make([]bool, len(g.out))
	var open []int
	var path []frame
	visited := 0
	enter := func(vertex int) {
		visited++
		index[vertex], low[vertex] = visited, visited
		path, open = append(path, frame{vertex, 0, len(open)}), append(open, vertex)
	}
	leave := func(top frame) {
		if path = path[:len(path)-1]; low[top.vertex] < index[top.vertex] {
			parent := path[len(path)-1].vertex
			low[parent] = min(low[parent], low[top.vertex])
			return
		}
		members := open[top.openAt:]
		for _, member := range members {
			closed[member] = true
		}
		if open = open[:top.openAt]; len(members) > 1 {
			components = append(components, slices.Sorted(slices.Values(members)))
		}
	}
	for root := range g.out {
		if index[root] == 0 {
			enter(root)
		}
		for len(path) > 0 {
			top := &path[len(path)-1]
			if top.nextEdge == len(g.out[top.vertex]) {
				leave(*top)
				continue
			}
			e := g.out[top.vertex][top.nextEdge]
			top.nextEdge++
			switch {
			case e.relation > upTo || closed[e.to]:
			case index[e.to] == 0:
				enter(e.to)
			default:
				low[e.from] = min(low[e.from], index[e.to])
			}
		}
	}
	return components
}
