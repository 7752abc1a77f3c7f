package fault

import (
	"context"
	"errors"
	"syscall"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

func processFaults() []Fault {
	return []Fault{
		{"kill", "kill-leader", Processes, onNodes(aLeader, kill)},
		{"kill", "kill-minority", Processes, onNodes(aMinority, kill)},
		{"kill", "kill-all", Processes, onNodes(everyNode, kill)},
		{"pause", "pause-leader", Processes, onNodes(aLeader, pause)},
		{"pause", "pause-minority", Processes, onNodes(aMinority, pause)},
	}
}

type (
	chooser func(context.Context, *Scene) (nodes []*localcluster.Node, target string)
	harm    func(context.Context, *Scene, []*localcluster.Node) (hit bool, err error)
)

func onNodes(choose chooser, do harm) func(context.Context, *Scene) (Effect, error) {
	return func(ctx context.Context, s *Scene) (Effect, error) {
		nodes, target := choose(ctx, s)
		if len(nodes) == 0 {
			return Effect{Target: target}, nil
		}
		hit, err := do(ctx, s, nodes)
		return Effect{target, hit}, err
	}
}

func leaderOf(wanted func(group string) bool) chooser {
	return func(ctx context.Context, s *Scene) ([]*localcluster.Node, string) {
		leader, target := s.leader(ctx, wanted)
		if leader == nil {
			return nil, target
		}
		return []*localcluster.Node{leader}, target
	}
}

var aLeader = leaderOf(anyGroup)

func aNode(_ context.Context, s *Scene) ([]*localcluster.Node, string) {
	nodes := s.shuffled()[:1]
	return nodes, list(nodes)
}

func aMinority(_ context.Context, s *Scene) ([]*localcluster.Node, string) {
	nodes := s.shuffled()[:s.minority()]
	return nodes, list(nodes)
}

func everyNode(_ context.Context, s *Scene) ([]*localcluster.Node, string) {
	return s.Nodes, list(s.Nodes)
}

func kill(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
	// A kill must not cover up a death that nobody asked for.
	if err := s.Alive(); err != nil {
		return false, err
	}
	localcluster.Kill(nodes...)
	s.Hold(ctx)
	return true, restart(ctx, nodes)
}

func pause(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
	for _, node := range nodes {
		node.Signal(syscall.SIGSTOP)
		defer node.Signal(syscall.SIGCONT)
	}
	s.Hold(ctx)
	return true, s.Alive()
}

// restart starts nodes, and waits until they have opened their replicas.
func restart(ctx context.Context, nodes []*localcluster.Node) error {
	for _, node := range nodes {
		if err := node.Start(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	for _, node := range nodes {
		err := localcluster.Until(ctx, func() error {
			if _, err := node.Digests(ctx); node.Running() {
				return err
			}
			return nil
		})
		if err != nil || !node.Running() {
			return errors.Join(errors.New(node.Name+" did not come back: "+node.LastWords()), err)
		}
	}
	return nil
}
