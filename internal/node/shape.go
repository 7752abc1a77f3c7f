package node

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/service"
	"github.com/decree/decree/internal/wire"
)

// Defaults for a new cluster's shape.
const (
	DefaultShards        = 4
	DefaultReplicas      = 3
	DefaultNameRetention = 24 * time.Hour
)

// Shape is the settings that are fixed when a cluster is bootstrapped. A zero field
// means the default for a new cluster, and "as founded" for an existing one. The last two
// are only the first values of settings that can change.
type Shape struct {
	Shards           int
	Replicas         int
	CoordinatorNodes []string
	ShardNodes       []string
	Quota            int64
	NameRetention    time.Duration
}

// Plan lays a cluster out over its nodes, whose names are sorted. If it starts from a backup, restored has that one's settings.
func (s Shape) Plan(nodes []string, restored *wire.Plan) (*wire.Plan, error) {
	coordinators, err := subset("--coordinator-nodes", s.CoordinatorNodes, nodes)
	if err != nil {
		return nil, err
	}
	holders, err := subset("--shard-nodes", s.ShardNodes, nodes)
	if err != nil {
		return nil, err
	}
	shards := cmp.Or(s.Shards, len(restored.GetShards()), DefaultShards)
	replicas := cmp.Or(s.Replicas, min(DefaultReplicas, len(holders)))
	plan := &wire.Plan{Nodes: nodes, Features: fsm.Features, ShardNodes: holders, Backup: restored.GetBackup(),
		Replicas:      uint32(cmp.Or(s.Replicas, DefaultReplicas)),
		Coordinator:   &wire.Placement{Group: route.Coordinator, Nodes: coordinators},
		Quota:         cmp.Or(s.Quota, restored.GetQuota()),
		NameRetention: int64(cmp.Or(s.NameRetention, time.Duration(restored.GetNameRetention()), DefaultNameRetention))}
	switch {
	case len(coordinators)%2 == 0:
		return nil, fmt.Errorf("the coordinator would run on %d nodes (%s), which survives no more failures than %d; "+
			"give --peers, or else --coordinator-nodes, an odd number", len(coordinators), list(coordinators), len(coordinators)-1)
	case shards < 1 || shards > layout.MaxShards:
		return nil, fmt.Errorf("--shards %d: it must be from 1 to %d", shards, layout.MaxShards)
	case restored != nil && shards != len(restored.GetShards()):
		return nil, fmt.Errorf("--shards %d: the backup has %d; restore it so, and then run decree shard resize", shards, len(restored.GetShards()))
	case len(nodes) > roster.MaxMembers:
		return nil, fmt.Errorf("--peers lists %d nodes; the limit is %d", len(nodes), roster.MaxMembers)
	case replicas < 1 || plan.GetReplicas()%2 == 0 || replicas > len(holders):
		return nil, fmt.Errorf("--replicas %d: it must be odd, and at most the number of initial members that hold shards, which is %d", replicas, len(holders))
	case plan.GetQuota() != 0 && plan.GetQuota() < service.MinQuota:
		return nil, fmt.Errorf("--quota %d: the least is %d bytes", plan.GetQuota(), service.MinQuota)
	case time.Duration(plan.GetNameRetention()) < service.MinNameRetention:
		return nil, fmt.Errorf("--name-retention %v: the least is 1s", s.NameRetention)
	}
	if deciders := layout.DecidersFor(len(coordinators), int(plan.GetReplicas())); restored != nil {
		plan.Layout = restored.GetLayout()
	} else if deciders > 1 {
		plan.Layout = layout.Founding(uint32(shards), deciders)
	}
	for i := range shards {
		placement := &wire.Placement{Group: layout.Shard(uint32(i)), FirstSlot: uint32(i * fsm.Slots / shards)}
		if restored != nil {
			placement.Group = restored.GetShards()[i].GetGroup()
		}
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

// like takes what was not given from an earlier plan, if that was for the same nodes.
func (s Shape) like(plan *wire.Plan, nodes []string) Shape {
	if !slices.Equal(nodes, plan.GetNodes()) {
		return s
	}
	s.Shards = cmp.Or(s.Shards, len(plan.GetShards()))
	s.Quota = cmp.Or(s.Quota, plan.GetQuota())
	s.NameRetention = cmp.Or(s.NameRetention, time.Duration(plan.GetNameRetention()))
	if plan.GetReplicas() != DefaultReplicas {
		s.Replicas = cmp.Or(s.Replicas, int(plan.GetReplicas()))
	}
	if len(s.CoordinatorNodes) == 0 {
		s.CoordinatorNodes = plan.GetCoordinator().GetNodes()
	}
	if len(s.ShardNodes) == 0 {
		s.ShardNodes = plan.GetShardNodes()
	}
	return s
}

// fit checks the given settings against a bootstrapped cluster's plan.
func (s Shape) fit(bootstrapped *wire.Plan) error {
	s.Quota, s.NameRetention = 0, 0
	plan, err := s.like(bootstrapped, bootstrapped.GetNodes()).Plan(bootstrapped.GetNodes(), nil)
	if err != nil {
		return fmt.Errorf("the cluster was bootstrapped with other settings, so leave out those that are fixed at bootstrap: %w", err)
	}
	plan.Backup = bootstrapped.GetBackup()
	if flag, ours, theirs := difference(plan, bootstrapped); flag == "--shards" {
		return fmt.Errorf("--shards is %s, but the cluster was bootstrapped with %s; leave it out, and see decree shard resize", ours, theirs)
	} else if flag != "" {
		return fmt.Errorf("%s is %s, but the cluster was bootstrapped with %s, and that cannot change", flag, ours, theirs)
	}
	return nil
}

// overruled names the given flags whose settings have other values by now.
func (s Shape) overruled(settings *wire.Settings) (flags []string) {
	if s.Quota != 0 && s.Quota != settings.GetQuota() {
		flags = append(flags, "--quota")
	}
	if s.NameRetention != 0 && int64(s.NameRetention) != settings.GetNameRetention() {
		flags = append(flags, "--name-retention")
	}
	return flags
}

// difference names the first flag in which two plans differ.
func difference(a, b *wire.Plan) (flag, inA, inB string) {
	settings := []struct {
		flag  string
		value func(*wire.Plan) string
	}{
		{"--peers", func(p *wire.Plan) string { return list(p.GetNodes()) }},
		{"the restored backup", func(p *wire.Plan) string { return fmt.Sprintf("%.12s", cmp.Or(p.GetBackup(), "none")) }},
		{"--coordinator-nodes", func(p *wire.Plan) string { return list(p.GetCoordinator().GetNodes()) }},
		{"--shards", func(p *wire.Plan) string { return fmt.Sprint(len(p.GetShards())) }},
		{"--replicas", func(p *wire.Plan) string { return fmt.Sprint(p.GetReplicas()) }},
		{"--shard-nodes", func(p *wire.Plan) string { return list(p.GetShardNodes()) }},
		{"--quota", func(p *wire.Plan) string {
			if p.GetQuota() == 0 {
				return "none"
			}
			return fmt.Sprintf("%s (%d bytes)", humanize.IBytes(uint64(p.GetQuota())), p.GetQuota())
		}},
		{"--name-retention", func(p *wire.Plan) string { return time.Duration(p.GetNameRetention()).String() }},
	}
	for _, setting := range settings {
		if inA, inB := setting.value(a), setting.value(b); inA != inB {
			return setting.flag, inA, inB
		}
	}
	return "", "", ""
}
