// Package fault does harm to a running cluster, and undoes it.
package fault

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

// Fault is one kind of harm.
type Fault struct {
	// Family, such as "kill", selects it together with its kin. Name, such as
	// "kill-leader", selects it alone.
	Family, Name string
	Lane         Lane
	// Strike does the harm and has undone it when it returns. An error fails the run.
	Strike func(context.Context, *Scene) (Effect, error)
}

// Lane is a sequence of faults. Those in different lanes overlap.
type Lane string

// The built-in lanes. Only a fault in Processes may stop or start a node, and
// only one in Links may disturb the network.
const (
	Processes Lane = "processes"
	Links     Lane = "links"
	Clocks    Lane = "clocks"
	Slots     Lane = "slots"
)

// Effect is what one strike did.
type Effect struct {
	Target string `json:"target"`
	// Hit means that the harm was seen to happen.
	Hit bool `json:"hit"`
}

// BuiltIn lists the faults that apply to any workload.
func BuiltIn() []Fault {
	return slices.Concat(processFaults(), networkFaults(), hookFaults(), memberFaults(), powerFaults(), stallFaults(), corruptFaults(), backupFaults(), resizeFaults())
}

// Select picks faults by family or name. "all" and "none" are what they say.
func Select(from []Fault, names []string) ([]Fault, error) {
	var families []string
	for _, f := range from {
		if !slices.Contains(families, f.Family) {
			families = append(families, f.Family)
		}
	}
	for _, name := range names {
		if name != "all" && name != "none" && !slices.ContainsFunc(from, func(f Fault) bool { return f.Family == name || f.Name == name }) {
			return nil, fmt.Errorf("there is no fault %q here; choose from %s, all or none", name, strings.Join(families, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(from), func(f Fault) bool { return !f.SelectedBy(names) }), nil
}

// SelectedBy reports whether Select would pick the fault.
func (f Fault) SelectedBy(names []string) bool {
	return slices.Contains(names, "all") || slices.Contains(names, f.Family) || slices.Contains(names, f.Name)
}

// Scene is what one strike has to work with.
type Scene struct {
	*testbed.Bed
	Random *rand.Rand
	// Length is how long the harm should last.
	Length time.Duration
	began  time.Time
}

// Hold lets the harm last.
func (s *Scene) Hold(ctx context.Context) {
	s.began = time.Now()
	pace.Pause(ctx, s.Length)
}

// shuffled returns the nodes in a random order.
func (s *Scene) shuffled() []*localcluster.Node {
	nodes := slices.Clone(s.Nodes)
	s.Random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes
}

// minority is the most nodes that a group on all of them can lose, or the only node.
func (s *Scene) minority() int { return max(1, (len(s.Nodes)-1)/2) }

const coordinator = "coordinator"

func anyGroup(string) bool            { return true }
func isCoordinator(group string) bool { return !layout.IsShard(group) }
func isShard(group string) bool       { return layout.IsShard(group) }

// leaderSearch outlasts an election that another lane's fault has set off.
const leaderSearch = 5 * time.Second

// leader finds the leader of a wanted group, a deciding group as often as all
// shards together. It returns nil if none has one.
func (s *Scene) leader(ctx context.Context, wanted func(group string) bool) (leader *localcluster.Node, target string) {
	if wanted(coordinator) && s.Random.IntN(2) == 0 {
		wanted = isCoordinator
	}
	choice := s.Random.Int()
	ctx, cancel := context.WithTimeout(ctx, leaderSearch)
	defer cancel()
	err := localcluster.Until(ctx, func() error {
		status, err := s.Observer.Status(ctx)
		if err != nil {
			return err
		}
		led := slices.DeleteFunc(status.GetGroups(), func(g *api.Group) bool { return g.GetLeader() == "" || !wanted(g.GetName()) })
		if len(led) == 0 {
			return errNoLeader
		}
		group := led[choice%len(led)]
		leader, target = s.Node(group.GetLeader()), group.GetLeader()+", leader of "+group.GetName()
		return nil
	})
	if err != nil {
		return nil, errNoLeader.Error()
	}
	return leader, target
}

var errNoLeader = errors.New("found no leader")

func list(nodes []*localcluster.Node) string { return strings.Join(testbed.Names(nodes), " ") }
