package server

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/route"
	"github.com/decree/decree/rm/kv"
)

// Defaults for a new cluster's shape.
const (
	DefaultShards        = 4
	DefaultReplicas      = 3
	DefaultQuota         = 2 << 30
	DefaultNameRetention = 24 * time.Hour
)

const (
	// maxShards keeps a node's Raft groups, each with its own heartbeats and files, few.
	maxShards = 64
	minQuota  = 64 << 10
)

// Shape is the settings that are fixed when a cluster is founded. A zero field
// means the default for a new cluster, and "as founded" for an existing one.
type Shape struct {
	Shards           int
	Replicas         int
	CoordinatorNodes []string
	ShardNodes       []string
	Quota            int64
	NameRetention    time.Duration
}

// Plan lays a cluster out over its nodes, whose names are sorted.
func (s Shape) Plan(nodes []string) (*wire.Plan, error) {
	coordinators, err := subset("--coordinator-nodes", s.CoordinatorNodes, nodes)
	if err != nil {
		return nil, err
	}
	holders, err := subset("--shard-nodes", s.ShardNodes, nodes)
	if err != nil {
		return nil, err
	}
	shards := cmp.Or(s.Shards, DefaultShards)
	replicas := cmp.Or(s.Replicas, DefaultReplicas)
	if s.Replicas == 0 && len(holders) < DefaultReplicas {
		replicas = 1
	}
	plan := &wire.Plan{Nodes: nodes, Features: fsm.Features,
		Coordinator:   &wire.Placement{Group: route.Coordinator, Nodes: coordinators},
		Quota:         cmp.Or(s.Quota, DefaultQuota),
		NameRetention: int64(cmp.Or(s.NameRetention, DefaultNameRetention))}
	switch {
	case len(coordinators)%2 == 0:
		return nil, fmt.Errorf("the coordinator would run on %d nodes (%s), which survives no more failures than %d; "+
			"give --peers, or else --coordinator-nodes, an odd number", len(coordinators), list(coordinators), len(coordinators)-1)
	case shards < 1 || shards > maxShards:
		return nil, fmt.Errorf("--shards %d: it must be from 1 to %d", shards, maxShards)
	case replicas < 1 || replicas%2 == 0 || replicas > len(holders):
		return nil, fmt.Errorf("--replicas %d: it must be odd, and at most the %d nodes that hold shards", replicas, len(holders))
	case plan.GetQuota() < minQuota:
		return nil, fmt.Errorf("--quota %d: the least is %d bytes", plan.GetQuota(), minQuota)
	case time.Duration(plan.GetNameRetention()) < time.Second:
		return nil, fmt.Errorf("--name-retention %v: the least is 1s", s.NameRetention)
	}
	for i := range shards {
		placement := &wire.Placement{Group: fmt.Sprintf("shard-%d", i), FirstSlot: uint32(i * kv.Slots / shards)}
		for r := range replicas {
			placement.Nodes = append(placement.Nodes, holders[(i*replicas+r)%len(holders)])
		}
		slices.Sort(placement.Nodes)
		plan.Shards = append(plan.Shards, placement)
	}
	return plan, nil
}

func subset(flag string, chosen, nodes []string) ([]string, error) {
	if len(chosen) == 0 {
		return nodes, nil
	}
	for _, name := range chosen {
		if !slices.Contains(nodes, name) {
			return nil, fmt.Errorf("%s: %q is not in --peers", flag, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(chosen))), nil
}

// fit checks the given settings against a founded cluster's plan.
func (s Shape) fit(nodes []string, founded *wire.Plan) error {
	if !slices.Equal(nodes, founded.GetNodes()) {
		return fmt.Errorf("--peers lists %s, but the cluster was founded with %s", list(nodes), list(founded.GetNodes()))
	}
	s.Shards = cmp.Or(s.Shards, len(founded.GetShards()))
	s.Replicas = cmp.Or(s.Replicas, len(founded.GetShards()[0].GetNodes()))
	s.Quota = cmp.Or(s.Quota, founded.GetQuota())
	s.NameRetention = cmp.Or(s.NameRetention, time.Duration(founded.GetNameRetention()))
	if len(s.CoordinatorNodes) == 0 {
		s.CoordinatorNodes = founded.GetCoordinator().GetNodes()
	}
	if len(s.ShardNodes) == 0 {
		s.ShardNodes = shardNodes(founded)
	}
	plan, err := s.Plan(nodes)
	if err != nil {
		return err
	}
	if flag, ours, theirs := difference(plan, founded); flag != "" {
		return fmt.Errorf("%s is %s, but the cluster was founded with %s, and that cannot change", flag, ours, theirs)
	}
	return nil
}

func shardNodes(plan *wire.Plan) []string {
	var nodes []string
	for _, shard := range plan.GetShards() {
		nodes = append(nodes, shard.GetNodes()...)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// difference names the first flag in which two plans differ.
func difference(a, b *wire.Plan) (flag, inA, inB string) {
	settings := []struct {
		flag  string
		value func(*wire.Plan) string
	}{
		{"--peers", func(p *wire.Plan) string { return list(p.GetNodes()) }},
		{"--coordinator-nodes", func(p *wire.Plan) string { return list(p.GetCoordinator().GetNodes()) }},
		{"--shards", func(p *wire.Plan) string { return fmt.Sprint(len(p.GetShards())) }},
		{"--replicas", func(p *wire.Plan) string { return fmt.Sprint(len(p.GetShards()[0].GetNodes())) }},
		{"--shard-nodes", func(p *wire.Plan) string { return list(shardNodes(p)) }},
		{"--quota", func(p *wire.Plan) string { return fmt.Sprint(p.GetQuota()) }},
		{"--name-retention", func(p *wire.Plan) string { return time.Duration(p.GetNameRetention()).String() }},
	}
	for _, setting := range settings {
		if inA, inB := setting.value(a), setting.value(b); inA != inB {
			return setting.flag, inA, inB
		}
	}
	return "", "", ""
}
