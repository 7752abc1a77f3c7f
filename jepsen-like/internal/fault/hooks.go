package fault

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

// trapWait is how long a trap waits for a commit to come by.
const trapWait = 3 * time.Second

// hookFaults need a node built with the tag "faults".
func hookFaults() []Fault {
	all := []Fault{
		{"clock", "clock", Clocks, jumpClock},
		{"disk", "disk", Processes, onNodes(aLeaderOrNot, fillDisk)},
	}
	for _, step := range faults.Steps {
		choose := aNode // any node drives the commits that it is sent
		switch step {
		case faults.VoteLogged:
			choose = leaderOf(isCoordinator)
		case faults.ShardPrepared, faults.ShardFinished:
			choose = leaderOf(isShard)
		default:
		}
		all = append(all, Fault{"crash", "crash-" + string(step), Processes, onNodes(choose, crashWhile(step, func() {}))})
	}
	return all
}

func aLeaderOrNot(ctx context.Context, s *Scene) ([]*localcluster.Node, string) {
	if s.Random.IntN(2) == 0 {
		return aLeader(ctx, s)
	}
	return aNode(ctx, s)
}

// The jumps pass recovery's grace, a lease, an id's life and a name's retention.
var jumps = []time.Duration{300 * time.Millisecond, 2 * time.Second, 10 * time.Second, 5 * time.Minute, 48 * time.Hour}

func jumpClock(ctx context.Context, s *Scene) (Effect, error) {
	nodes, target := aLeaderOrNot(ctx, s)
	by := jumps[s.Random.IntN(len(jumps))] * time.Duration(1-2*s.Random.IntN(2))
	ctx, cancel := context.WithTimeout(ctx, trapWait)
	defer cancel()
	s.began = time.Now()
	// Another lane may have the node down. That is a miss.
	hit := len(nodes) > 0 && nodes[0].JumpClock(ctx, by) == nil
	return Effect{fmt.Sprintf("%s, by %v", target, by), hit}, nil
}

// fillDisk expects the node to stop at its next write, and to say why.
func fillDisk(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
	node := nodes[0]
	if err := s.Alive(); err != nil {
		return false, err
	}
	asking, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	// The node can be gone before it has answered.
	if err := node.FillDisk(asking); !exits(ctx, node) {
		if err != nil {
			return false, fmt.Errorf("filling %s's disk: %w", node.Name, err)
		}
		// Cut off from the rest, it had nothing to write.
		localcluster.Kill(node)
		return false, restart(ctx, nodes)
	}
	if !strings.Contains(node.Log(), syscall.ENOSPC.Error()) {
		return false, fmt.Errorf("%s exited without naming its full disk: %s", node.Name, node.LastWords())
	}
	s.Hold(ctx)
	return true, restart(ctx, nodes)
}

// crashWhile calls provoke once the trap is set.
func crashWhile(step faults.Step, provoke func()) harm {
	return func(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
		node := nodes[0]
		if err := s.Alive(); err != nil {
			return false, err
		}
		// The node can be gone before it has answered.
		trap, err := node.CrashAt(ctx, step)
		provoke()
		hit := exits(ctx, node)
		if err == nil {
			trap.Release()
		} else if !hit {
			return false, fmt.Errorf("setting a trap on %s: %w", node.Name, err)
		}
		// A trap that sprang just as it was released would pass for a crash of the node's own.
		localcluster.Kill(node)
		if hit {
			s.Hold(ctx)
		}
		return hit, restart(ctx, nodes)
	}
}

func exits(ctx context.Context, node *localcluster.Node) bool {
	select {
	case <-node.Exited():
		return true
	case <-time.After(trapWait):
	case <-ctx.Done():
	}
	return false
}
