package fault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/jepsen-like/internal/testbed"
	"github.com/decree/decree/test/rig/faultdisk"
)

// probeKeys are enough to fall on every shard.
const probeKeys = 64

func stallFaults() []Fault {
	return []Fault{
		{stall, "stall-syncs", Processes, onNodes(aLeader, stallDisk(faultdisk.Syncs))},
		{stall, "stall-writes", Processes, onNodes(aLeader, stallDisk(faultdisk.Writes))},
	}
}

// stallDisk lasts until the other nodes lead every group and have committed, and fails if they do not.
func stallDisk(what faultdisk.Stall) harm {
	return func(ctx context.Context, s *Scene, nodes []*localcluster.Node) (_ bool, err error) {
		node := nodes[0]
		var endpoints []string
		for _, other := range s.others(node) {
			endpoints = append(endpoints, other.Listen)
		}
		others, err := client.New(s.Config(endpoints...))
		if err != nil {
			return false, err
		}
		defer others.Close()
		if err := s.Disks[node].Stall(what); err != nil {
			return false, err
		}
		defer func() { err = errors.Join(err, s.Disks[node].Stall(faultdisk.Nothing)) }()
		s.Hold(ctx)
		ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
		defer cancel()
		if err := localcluster.Until(ctx, func() error { return ledWithout(ctx, others, node) }); err != nil {
			return true, fmt.Errorf("%s's disk has stalled, and the others have not taken over: %w", node.Name, err)
		}
		if err := localcluster.Until(ctx, func() error { return commitEverywhere(ctx, others) }); err != nil {
			return true, fmt.Errorf("%s's disk has stalled, and the others commit nothing: %w", node.Name, err)
		}
		return true, s.Alive()
	}
}

func ledWithout(ctx context.Context, via *client.Client, node *localcluster.Node) error {
	status, err := via.Status(ctx)
	var behind []string
	for _, group := range status.GetGroups() {
		if leader := group.GetLeader(); slices.Contains([]string{"", node.Name}, leader) {
			behind = append(behind, fmt.Sprintf("%s is led by %q", group.GetName(), leader))
		}
	}
	if len(behind) > 0 {
		return errors.New(strings.Join(behind, ", "))
	}
	return err
}

// commitEverywhere deletes keys that no workload has, which takes every group's log and leaves nothing behind.
func commitEverywhere(ctx context.Context, via *client.Client) error {
	var ops []client.Op
	for i := range probeKeys {
		ops = append(ops, client.Delete(fmt.Sprint("stall-probe/", i)))
	}
	ctx, cancel := context.WithTimeout(ctx, api.DefaultTimeout)
	defer cancel()
	_, err := via.Do(ctx, ops...)
	return err
}
