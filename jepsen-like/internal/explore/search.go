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

// visit is a state, and the step by which the search first came to it.
type visit struct {
	world        world
	parent, step int32
}

// Explore visits every state of a case, breadth first. An error is a *Violation.
func Explore(c Case) (Report, error) {
	s, err := newSystem(c)
	if err != nil {
		return Report{}, &Violation{Cause: err}
	}
	visits := []visit{{parent: -1}}
	seen := map[world]struct{}{{}: {}}
	var report Report
	var next world
	for at := int32(0); int(at) < len(visits); at++ {
		from := visits[at].world
		for i := range s.steps {
			step := &s.steps[i]
			next = from
			if step.enabled != nil && !step.enabled(&next) {
				continue
			}
			err := s.take(step, &next)
			if err == nil {
				if _, known := seen[next]; next == from || known {
					continue
				}
				err = s.check(&next)
			}
			if err != nil {
				return report, &Violation{err, append(s.trace(visits, at), step.name)}
			}
			seen[next] = struct{}{}
			visits = append(visits, visit{next, at, int32(i)})
			report.Reached |= s.milestones(&next)
		}
	}
	report.States, report.Depth = len(visits), len(s.trace(visits, int32(len(visits)-1)))
	return report, nil
}

func (s *system) trace(visits []visit, at int32) []string {
	var names []string
	for ; visits[at].parent >= 0; at = visits[at].parent {
		names = append(names, s.steps[visits[at].step].name)
	}
	slices.Reverse(names)
	return names
}
