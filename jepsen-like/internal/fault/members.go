package fault

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

// changePatience lets a change of members wait for the gaps between another lane's faults.
const changePatience = 4 * testbed.Patience

// memberFaults are what an operator does.
func memberFaults() []Fault {
	return []Fault{
		{"restart", "restart", Processes, onNodes(everyNode, rollingRestart)},
		{"wipe", "wipe", Processes, onNodes(aLeaderOrNot, wipe)},
		{"member", "member-cycle", Processes, onNodes(aLeaderOrNot, cycle(false))},
		{"member", "member-interrupted", Processes, onNodes(aLeaderOrNot, cycle(true))},
	}
}

func rollingRestart(ctx context.Context, s *Scene, _ []*localcluster.Node) (bool, error) {
	for _, node := range s.shuffled() {
		if err := s.Alive(); err != nil {
			return false, err
		}
		node.Signal(syscall.SIGTERM)
		if err := stopsCleanly(ctx, node); err != nil {
			return false, err
		}
		if err := restart(ctx, []*localcluster.Node{node}); err != nil {
			return false, err
		}
	}
	return true, nil
}

func stopsCleanly(ctx context.Context, node *localcluster.Node) error {
	select {
	case <-node.Exited():
	case <-time.After(changePatience):
		return fmt.Errorf("%s did not stop", node.Name)
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := node.Failure(); err != nil {
		return fmt.Errorf("%s stopped with %w: %s", node.Name, err, node.LastWords())
	}
	return nil
}

// wipe loses a node's disk for good, and replaces the node.
func wipe(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
	node := nodes[0]
	if err := s.Alive(); err != nil {
		return false, err
	}
	localcluster.Kill(node)
	s.Hold(ctx)
	return true, s.takeIn(ctx, node, false, func(ctx context.Context) (*api.Members, error) { return s.Observer.ReplaceMember(ctx, node.Name, "") })
}

// cycle removes a node, and adds it again with an empty directory.
func cycle(interrupted bool) harm {
	return func(ctx context.Context, s *Scene, nodes []*localcluster.Node) (bool, error) {
		node := nodes[0]
		if err := s.Alive(); err != nil {
			return false, err
		}
		if err := insist(ctx, func(ctx context.Context) (*api.Members, error) { return s.Observer.RemoveMember(ctx, node.Name) }); err != nil {
			return false, fmt.Errorf("removing %s: %w", node.Name, err)
		}
		if interrupted {
			if err := s.interrupt(ctx, node); err != nil {
				return false, err
			}
		}
		if err := stopsCleanly(ctx, node); err != nil {
			return false, err
		}
		pace.Pause(ctx, s.Length)
		return true, s.takeIn(ctx, node, interrupted, func(ctx context.Context) (*api.Members, error) {
			return s.Observer.AddMember(ctx, node.Name, node.Peer, api.AddMemberRequest_both)
		})
	}
}

// interrupt kills all nodes but one at some point of a change, which takes a few hundred milliseconds.
func (s *Scene) interrupt(ctx context.Context, spared *localcluster.Node) error {
	pace.Pause(ctx, between(s.Random, 0, 500*time.Millisecond))
	others := slices.DeleteFunc(s.shuffled(), func(node *localcluster.Node) bool { return node == spared })
	others = others[:1+s.Random.IntN(len(others))]
	localcluster.Kill(others...)
	return restart(ctx, others)
}

// takeIn empties a stopped node, has it invited, and waits until it votes everywhere.
func (s *Scene) takeIn(ctx context.Context, node *localcluster.Node, interrupted bool, invite func(context.Context) (*api.Members, error)) error {
	if err := errors.Join(os.RemoveAll(node.Dir), insist(ctx, invite)); err != nil {
		return fmt.Errorf("inviting %s: %w", node.Name, err)
	}
	if err := node.Start(); err != nil {
		return err
	}
	if interrupted {
		if err := s.interrupt(ctx, node); err != nil {
			return err
		}
	}
	return insist(ctx, func(ctx context.Context) (*api.Members, error) {
		// It gives up if it reaches only nodes that have not heard of the invitation.
		if !node.Running() && node.Uninvited() {
			return nil, errors.Join(node.Start(), errors.New(node.Name+" was turned away"))
		}
		members, err := s.Observer.Members(ctx)
		return members, errors.Join(err, s.Alive(), localcluster.Steady(members))
	})
}

// insist asks until the cluster agrees: another lane's fault may make a change unsafe for a while.
func insist[Answer any](ctx context.Context, ask func(context.Context) (Answer, error)) error {
	ctx, cancel := context.WithTimeout(ctx, changePatience)
	defer cancel()
	return localcluster.Until(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, api.DefaultTimeout)
		defer cancel()
		_, err := ask(ctx)
		return err
	})
}
