package fault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/faultdisk"
)

// momentWait is how long a disk waits for its moment. After that the power goes anyway.
const momentWait = 5 * time.Second

func powerFaults() []Fault {
	return []Fault{
		{power, "power-one", Processes, blackOut(aLeaderOrNot)},
		{power, "power-minority", Processes, blackOut(aMinority)},
		{power, "power-majority", Processes, blackOut(aMajority)},
		{power, "power-all", Processes, blackOut(everyNode)},
		{power, "power-snapshot", Processes, aim{from: `^mkdir .*/snapshots/`, match: `/snapshots`, operations: 17}.strike},
		{power, "power-checkpoint", Processes, aim{match: `^sync .*/log\.db$`, operations: 8}.strike},
		{power, "power-vote", Processes, powerInVote},
		{power, "power-identity", Processes, powerInIdentity},
		{power, "power-recovery", Processes, powerInRecovery},
	}
}

func aMajority(_ context.Context, s *Scene) ([]*localcluster.Node, string) {
	nodes := s.shuffled()[:len(s.Nodes)/2+1]
	return nodes, list(nodes)
}

func blackOut(choose chooser) func(context.Context, *Scene) (Effect, error) {
	return func(ctx context.Context, s *Scene) (Effect, error) {
		nodes, target := choose(ctx, s)
		if err := s.Alive(); err != nil || len(nodes) == 0 {
			return Effect{Target: target}, err
		}
		toll, err := s.outage(ctx, nodes)
		return Effect{target + toll, true}, err
	}
}

// keeps are the shares of unsynced work that survive. Dropping it all is what shows a missing sync most surely.
var keeps = []float64{0, 0, 0.2, 0.5, 0.8}

func (s *Scene) loss() faultdisk.Loss {
	return faultdisk.Loss{Keep: keeps[s.Random.IntN(len(keeps))], Seed: s.Random.Uint64()}
}

// outage takes the nodes' power for a while, and requires them to come back whole.
func (s *Scene) outage(ctx context.Context, nodes []*localcluster.Node) (toll string, _ error) {
	loss := s.loss()
	lost, err := s.Disks.LosePower(loss, nodes...)
	if err != nil {
		return "", err
	}
	s.Hold(ctx)
	return fmt.Sprintf("; lost %d unsynced changes, keeping %.0f%%", lost, 100*loss.Keep), s.recover(ctx, nodes)
}

func (s *Scene) recover(ctx context.Context, nodes []*localcluster.Node) error {
	if err := restart(ctx, nodes); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, changePatience)
	defer cancel()
	for _, node := range nodes {
		err := localcluster.Until(ctx, func() error {
			opened := opened(ctx, node)
			if err := errors.Join(s.Alive(), s.Undamaged()); err != nil {
				return localcluster.Permanent{Err: err}
			}
			return opened
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// opened returns nil once a node has read its data directory, and runs its replicas.
func opened(ctx context.Context, node *localcluster.Node) error {
	digests, err := node.Digests(ctx)
	if err == nil && digests == nil {
		return errors.New(node.Name + " has not opened its replicas")
	}
	return err
}

// aim is a piece of a node's work, at some operation of which the power goes.
type aim struct {
	from, match string
	// operations is about how many matches the work has.
	operations int
	// provoke, if set, brings the work about.
	provoke func() error
}

func (a aim) strike(ctx context.Context, s *Scene) (Effect, error) {
	if err := s.Alive(); err != nil {
		return Effect{}, err
	}
	return a.at(ctx, s, s.shuffled()[0])
}

// at cuts a node's power at the moment. Half of the time all others' goes with it, so that no peer can make up for a loss.
func (a aim) at(ctx context.Context, s *Scene, node *localcluster.Node, alsoOff ...*localcluster.Node) (Effect, error) {
	moment := faultdisk.Moment{From: a.from, Match: a.match, Skip: s.Random.IntN(a.operations), After: s.Random.IntN(2) == 0}
	operation, err := s.awaitMoment(ctx, node, moment, a.provoke)
	if err != nil {
		return Effect{}, err
	}
	nodes := append(slices.Clone(alsoOff), node)
	if s.Random.IntN(2) == 0 {
		nodes = s.Nodes
	}
	// The outage must not cover up a death that nobody asked for.
	for _, each := range nodes {
		if !each.Running() && !slices.Contains(alsoOff, each) {
			return Effect{}, fmt.Errorf("%s exited by itself: %s", each.Name, each.LastWords())
		}
	}
	toll, err := s.outage(ctx, nodes)
	return Effect{fmt.Sprintf("%s, at %s on %s%s", list(nodes), operation, node.Name, toll), true}, err
}

// awaitMoment returns the operation at which a node's disk has cut its power, unless that takes too long.
func (s *Scene) awaitMoment(ctx context.Context, node *localcluster.Node, moment faultdisk.Moment, provoke func() error) (string, error) {
	err := s.Disks[node].CutAt(moment)
	if err == nil && provoke != nil {
		err = provoke()
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, momentWait)
	defer cancel()
	if operation, err := s.Disks[node].AwaitCut(ctx); err == nil {
		return operation, nil
	}
	return "another moment", nil
}

// powerInVote takes a leader's power, and then that of a node as it stores a term or a vote.
func powerInVote(ctx context.Context, s *Scene) (Effect, error) {
	leader, target := s.leader(ctx, isCoordinator)
	if err := s.Alive(); err != nil || leader == nil {
		return Effect{Target: target}, err
	}
	if _, err := s.Disks.LosePower(s.loss(), leader); err != nil {
		return Effect{}, err
	}
	return aim{match: `^sync .*/coordinator/log\.db$`, operations: 4}.at(ctx, s, s.others(leader)[0], leader)
}

func (s *Scene) others(node *localcluster.Node) []*localcluster.Node {
	return slices.DeleteFunc(s.shuffled(), func(other *localcluster.Node) bool { return other == node })
}

// powerInIdentity invites a node that never comes, which has every member write the roster down.
func powerInIdentity(ctx context.Context, s *Scene) (Effect, error) {
	const guest = "guest"
	address, err := s.FreeAddress()
	if err != nil {
		return Effect{}, err
	}
	// Nothing may wait for an answer: the node that would give it may be the one without power.
	inviting, stop := context.WithCancel(ctx)
	defer stop()
	invited := make(chan error, 1)
	effect, err := aim{match: `identity\.json|^sync data$`, operations: 5, provoke: func() error {
		go func() {
			invited <- insist(inviting, func(ctx context.Context) (*api.Members, error) {
				return s.Observer.AddMember(ctx, guest, address, api.AddMemberRequest_both)
			})
		}()
		return nil
	}}.strike(ctx, s)
	if err != nil {
		return effect, err
	}
	if err := <-invited; err != nil {
		return effect, fmt.Errorf("inviting a node: %w", err)
	}
	if err := insist(ctx, func(ctx context.Context) (*api.Members, error) { return s.Observer.RemoveMember(ctx, guest) }); err != nil {
		return effect, fmt.Errorf("withdrawing an invitation: %w", err)
	}
	return effect, s.steady(ctx)
}

// steady waits until every member is active, and no group is moving.
func (s *Scene) steady(ctx context.Context) error {
	return insist(ctx, func(ctx context.Context) (*api.Members, error) {
		if err := s.Alive(); err != nil {
			return nil, localcluster.Permanent{Err: err}
		}
		members, err := s.Observer.Members(ctx)
		return members, errors.Join(err, localcluster.Steady(members))
	})
}

// powerInRecovery kills a node just before a sync, and cuts its power as it starts again.
// It then reads what is not durable, and must not build on that without syncing it.
func powerInRecovery(ctx context.Context, s *Scene) (Effect, error) {
	node := s.shuffled()[0]
	syncs := []string{`^sync .*/log\.db$`, `^sync .*/snapshots`, `^sync `}
	operation, err := s.awaitMoment(ctx, node, faultdisk.Moment{Match: syncs[s.Random.IntN(len(syncs))], Skip: s.Random.IntN(4)}, nil)
	if err := errors.Join(err, s.Alive(), s.Disks.Crash(node)); err != nil {
		return Effect{}, err
	}
	effect, err := aim{match: `^sync `, operations: 40, provoke: node.Start}.at(ctx, s, node)
	effect.Target += "; after a kill at " + operation
	return effect, err
}
