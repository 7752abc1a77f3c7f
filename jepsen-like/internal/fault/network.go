package fault

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/network"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

// Delays reach from the unnoticed to most of an election time-out, there and back.
const (
	leastDelay = 5 * time.Millisecond
	mostDelay  = 150 * time.Millisecond
)

func networkFaults() []Fault {
	return []Fault{
		{"partition", "partition-majority", Links, onNodes(aMinority, isolate)},
		{"partition", "partition-leader", Links, onNodes(aLeader, isolate)},
		{"partition", "partition-one-way", Links, oneWay},
		{"partition", "partition-bridge", Links, bridge},
		{"delay", "delay", Links, delay},
	}
}

// endure heals a disturbance after a while, and reports whether it caught any traffic.
func (s *Scene) endure(ctx context.Context, disturbance *network.Disturbance) bool {
	s.Hold(ctx)
	return disturbance.Heal(s.Random.IntN(2) == 0) > 0
}

func (s *Scene) sides(nodes []*localcluster.Node) (side, rest []string) {
	side = testbed.Names(nodes)
	return side, slices.DeleteFunc(testbed.Names(s.Nodes), func(name string) bool { return slices.Contains(side, name) })
}

func isolate(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
	return s.endure(ctx, s.Network.Cut(network.Around(s.sides(nodes)))), nil
}

// oneWay makes a leader mute or deaf.
func oneWay(ctx context.Context, s *Scene) (Effect, error) {
	nodes, target := aLeader(ctx, s)
	from, to := s.sides(nodes)
	direction := "from "
	if s.Random.IntN(2) == 0 {
		from, to, direction = to, from, "to "
	}
	return Effect{direction + target, s.endure(ctx, s.Network.Cut(network.Between(from, to)))}, nil
}

// bridge leaves two halves that both reach one node, but not each other.
func bridge(ctx context.Context, s *Scene) (Effect, error) {
	nodes := s.shuffled()
	middle := len(nodes) / 2
	left, right := nodes[:middle], nodes[middle+1:]
	cut := s.Network.Cut(network.Around(testbed.Names(left), testbed.Names(right)))
	return Effect{list(left) + " | " + nodes[middle].Name + " | " + list(right), s.endure(ctx, cut)}, nil
}

func delay(ctx context.Context, s *Scene) (Effect, error) {
	nodes := s.shuffled()[:1+s.Random.IntN(len(s.Nodes))]
	by := between(s.Random, leastDelay, mostDelay).Round(time.Millisecond)
	slow := s.Network.Delay(network.Around(testbed.Names(nodes), testbed.Names(s.Nodes)), by)
	s.Hold(ctx)
	return Effect{fmt.Sprintf("%s by %v", list(nodes), by), slow.Heal(false) > 0}, nil
}
