// Package explore drives the real state machines of the coordinator and the
// shards through every order of messages, for small cases.
//
// The network is that of Gray and Lamport's specification: a message that has
// become possible may arrive at any later time, any number of times, or never.
// That covers loss, duplicates, stale leaders and drivers that die at any step.
// Drivers and recovery may send whatever their knowledge permits, which is more
// than the real ones do.
package explore

import (
	"fmt"
	"slices"
	"strings"
)

// Report describes a search that found nothing wrong.
type Report struct {
	States int
	// Depth is the length of the longest of the shortest traces.
	Depth int
	// Reached holds the milestones that some state passed.
	Reached Milestones
}

// Violation is a broken invariant, with a shortest trace that leads to it.
type Violation struct {
	Cause error
	Trace []string
}

func (v *Violation) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%v, after:", v.Cause)
	for i, step := range v.Trace {
		fmt.Fprintf(&text, "\n%3d. %s", i+1, step)
	}
	return text.String()
}

// Explore visits every state of a case. An error is a *Violation.
func Explore(c Case) (Report, error) {
	s, err := newSystem(c)
	if err != nil {
		return Report{}, &Violation{Cause: err}
	}
	moves := make([]transition[world], len(s.steps))
	for i := range s.steps {
		step := &s.steps[i]
		moves[i] = transition[world]{step.name, step.enabled, func(w *world) error { return s.take(step, w) }}
	}
	var reached Milestones
	report, err := search(moves, func(w *world) error {
		reached |= s.milestones(w)
		return s.check(w)
	})
	report.Reached = reached
	return report, err
}

// transition is a step among worlds of any kind.
type transition[World any] struct {
	name    string
	enabled func(*World) bool // nil for always
	take    func(*World) error
}

// visit is a state, and the step by which the search first came to it.
type visit[World any] struct {
	world        World
	parent, step int32
}

// search checks every world that the zero one leads to, breadth first.
func search[World comparable](steps []transition[World], check func(*World) error) (Report, error) {
	var next World
	visits, seen := []visit[World]{{parent: -1}}, map[World]struct{}{next: {}}
	trace := func(at int32) (names []string) {
		for ; visits[at].parent >= 0; at = visits[at].parent {
			names = append(names, steps[visits[at].step].name)
		}
		slices.Reverse(names)
		return names
	}
	for at := int32(0); int(at) < len(visits); at++ {
		from := visits[at].world
		for i := range steps {
			step := &steps[i]
			next = from
			if step.enabled != nil && !step.enabled(&next) {
				continue
			}
			err := step.take(&next)
			if err == nil {
				if _, known := seen[next]; next == from || known {
					continue
				}
				err = check(&next)
			}
			if err != nil {
				return Report{}, &Violation{err, append(trace(at), step.name)}
			}
			seen[next] = struct{}{}
			visits = append(visits, visit[World]{next, at, int32(i)})
		}
	}
	return Report{States: len(visits), Depth: len(trace(int32(len(visits) - 1)))}, nil
}
