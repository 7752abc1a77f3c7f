package fault

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/jepsen-like/internal/damage"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

func corruptFaults() []Fault {
	return []Fault{
		{corrupt, "corrupt-flip", Processes, corruption(spoil(damage.Flip))},
		{corrupt, "corrupt-truncate", Processes, corruption(spoil(damage.Truncate))},
		{corrupt, "corrupt-delete", Processes, corruption(spoil(damage.Delete))},
		{corrupt, "corrupt-rollback", Processes, corruption(rollBack(true))},
		{corrupt, "corrupt-rollback-file", Processes, corruption(rollBack(false))},
	}
}

// spoiler damages nodes, and leaves them started anew: a start checks all that is stored.
// So no damage stays hidden until another node's has taken the majority.
type spoiler func(context.Context, *Scene, []*localcluster.Node) (how string, _ error)

func corruption(do spoiler) func(context.Context, *Scene) (Effect, error) {
	return func(ctx context.Context, s *Scene) (Effect, error) {
		if err := errors.Join(s.steady(ctx), s.Undamaged()); err != nil {
			return Effect{}, err
		}
		nodes, err := s.expendable(ctx)
		if err != nil {
			return Effect{}, err
		}
		how, err := do(ctx, s, nodes)
		if err == nil {
			err = s.awaitRepair(ctx, nodes)
		}
		if err != nil {
			return Effect{how, true}, fmt.Errorf("%s: %w", how, err)
		}
		for _, node := range nodes {
			if s.reported(node) {
				how += "; " + node.Name + " repaired itself"
			}
			err = errors.Join(err, s.Excuse(node))
		}
		return Effect{how, true}, err
	}
}

// expendable picks nodes that are a minority of every group. Shards have fewer replicas than there may be nodes.
func (s *Scene) expendable(ctx context.Context) (nodes []*localcluster.Node, _ error) {
	var status *api.Status
	err := insist(ctx, func(ctx context.Context) (_ *api.Members, err error) {
		status, err = s.Observer.Status(ctx)
		return nil, errors.Join(err, localcluster.Whole(status))
	})
	for _, node := range s.shuffled() {
		names := append(testbed.Names(nodes), node.Name)
		if !slices.ContainsFunc(status.GetGroups(), func(g *api.Group) bool {
			spared := slices.DeleteFunc(slices.Clone(g.GetReplicas()), func(r *api.Replica) bool { return slices.Contains(names, r.GetNode()) })
			return 2*len(spared) <= len(g.GetReplicas())
		}) {
			nodes = append(nodes, node)
		}
	}
	return nodes, err
}

// spoil does its harm to stopped nodes, or half of the time to running ones.
func spoil(harm damage.Harm) spoiler {
	return func(ctx context.Context, s *Scene, nodes []*localcluster.Node) (string, error) {
		running, state := s.Random.IntN(2) == 0, "running"
		if !running {
			state = "stopped"
			localcluster.Kill(nodes...)
		}
		var story []string
		for _, node := range nodes {
			how, err := harm(node.Dir, s.Random)
			for running && errors.Is(err, fs.ErrNotExist) && ctx.Err() == nil {
				how, err = harm(node.Dir, s.Random)
			}
			if story = append(story, fmt.Sprintf("%s, %s: %s", node.Name, state, how)); err != nil {
				return strings.Join(story, "; "), err
			}
		}
		how := strings.Join(story, "; ")
		if s.Hold(ctx); running {
			if err := s.awaitRepair(ctx, nodes); err != nil {
				return how, err
			}
			localcluster.Kill(nodes...)
		}
		return how, restart(ctx, nodes)
	}
}

// rollBack puts back a copy of the directory, or of a file, once the peers have seen the node get further.
func rollBack(whole bool) spoiler {
	return func(ctx context.Context, s *Scene, nodes []*localcluster.Node) (string, error) {
		node := nodes[0]
		localcluster.Kill(node)
		older, err := damage.Take(node.Dir)
		if err := errors.Join(err, s.recover(ctx, nodes[:1])); err != nil {
			return node.Name, err
		}
		s.Hold(ctx)
		if err := errors.Join(s.takesPart(ctx, node), s.Undamaged()); err != nil {
			return node.Name, err
		}
		localcluster.Kill(node)
		harm := older.PutOneBack
		if whole {
			harm = older.PutBack
		}
		how, err := harm(node.Dir, s.Random)
		how = node.Name + ", stopped: " + how
		if err := errors.Join(err, restart(ctx, nodes[:1])); err != nil || !whole {
			return how, err
		}
		ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
		defer cancel()
		return how, localcluster.Until(ctx, func() error {
			if !s.reported(node) {
				return errors.New("it has not noticed")
			}
			return nil
		})
	}
}

// takesPart waits until a node has applied several entries in turn. By then it has
// answered its leader, and has heard what that knows of it.
func (s *Scene) takesPart(ctx context.Context, node *localcluster.Node) error {
	const states = 4
	seen := map[string]bool{}
	return insist(ctx, func(ctx context.Context) (*api.Members, error) {
		if err := s.Alive(); err != nil {
			return nil, localcluster.Permanent{Err: err}
		}
		if err := commitEverywhere(ctx, s.Observer); err != nil {
			return nil, err
		}
		digests, err := node.Digests(ctx)
		if digest := digests[coordinator]; digest != "" {
			seen[digest] = true
		}
		if len(seen) < states {
			return nil, errors.Join(err, errors.New(node.Name+" applies nothing"))
		}
		return nil, nil
	})
}

func (s *Scene) reported(node *localcluster.Node) bool {
	log, _ := s.Unexcused(node) // Excuse reports a log that cannot be read
	return strings.Contains(log, testbed.DamageReport)
}

// awaitRepair waits until the nodes take part, and any that has found damage has replaced itself.
func (s *Scene) awaitRepair(ctx context.Context, nodes []*localcluster.Node) error {
	for _, node := range nodes {
		if err := s.takesPart(ctx, node); err != nil {
			return err
		}
		err := insist(ctx, func(context.Context) (*api.Members, error) {
			log, err := s.Unexcused(node)
			if err := errors.Join(err, s.Alive()); err != nil {
				return nil, localcluster.Permanent{Err: err}
			}
			if at := strings.LastIndex(log, testbed.DamageReport); at >= 0 && !strings.Contains(log[at:], "repairing") {
				return nil, errors.New(node.Name + " has found damage, and does not repair it")
			}
			return nil, nil
		})
		if err != nil {
			return err
		}
	}
	return s.steady(ctx)
}
