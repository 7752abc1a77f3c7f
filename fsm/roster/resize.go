package roster

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// Layout says which group owns each slot.
func Layout(r *wire.Roster) *wire.Layout {
	if r.GetLayout() != nil {
		return r.GetLayout()
	}
	return layout.Founding(uint32(len(shardSets(r))), 1)
}

func shardSets(r *wire.Roster) []*wire.ReplicaSet {
	return slices.DeleteFunc(slices.Clone(r.GetGroups()), func(s *wire.ReplicaSet) bool { return !layout.IsShard(s.GetGroup()) })
}

func (e edit) resize(wish *wire.MemberChange_Resize) (objection string) {
	switch {
	case Level(e.Roster) < fsm.Level2:
		return "a resize needs feature level 2"
	case wish.GetShards() > layout.MaxShards || wish.GetDeciders() > layout.MaxDeciders:
		return fmt.Sprintf("a cluster has at most %d shards and %d deciding groups", layout.MaxShards, layout.MaxDeciders)
	}
	return e.follow(layout.Resize(Layout(e.Roster), wish))
}

func (e edit) moved(report *wire.MemberChange_Moved) (objection string) {
	next := layout.Moved(e.GetLayout(), report)
	if next == nil {
		return Outdated
	}
	return e.follow(next)
}

// follow founds the groups that a layout adds, and drops the shards that it lacks.
func (e edit) follow(next *wire.Layout) (objection string) {
	e.Layout = next
	removed, before := layout.Removed(next), len(e.Groups)
	if e.Groups = slices.DeleteFunc(e.Groups, func(s *wire.ReplicaSet) bool { return slices.Contains(removed, s.GetGroup()) }); len(e.Groups) < before {
		for e.level() {
		}
	}
	for _, shard := range next.GetShards() {
		hosts := e.shardHosts()
		if objection := e.found(shard.GetGroup(), hosts[:min(len(hosts), e.replicas)]); objection != "" {
			return objection
		}
	}
	for number := range next.GetDeciders() {
		// On the coordinator's own nodes, so that every outcome survives the same failures.
		if objection := e.found(layout.Decider(number), e.hosts((*wire.Member).GetCoordinator)); objection != "" {
			return objection
		}
	}
	return ""
}

// found adds a group, unless it is there.
func (e edit) found(name string, hosts []*wire.Member) (objection string) {
	if ReplicaSet(e.Roster, name) != nil {
		return ""
	}
	if len(hosts) == 0 {
		return fmt.Sprintf("no node could hold %s; add one first", name)
	}
	group := &wire.ReplicaSet{Group: name, Settled: e.Version}
	for _, host := range hosts {
		founder := &wire.Assignment{Node: host.GetNode(), Directory: host.GetDirectory(), Since: e.Version}
		group.Founders, group.Wanted = append(group.Founders, founder), append(group.Wanted, proto.CloneOf(founder))
	}
	e.Groups = append(e.Groups, group)
	return ""
}

// Slotless is the first command of a group that is founded later. It has no slot until a move brings some, and with them the settings.
func Slotless(cluster string) *wire.ClusterConfig {
	return &wire.ClusterConfig{Cluster: cluster, Plan: &wire.Plan{Features: fsm.Level2, Layout: &wire.Layout{}}}
}

// Restored is the first roster of a cluster from a backup, whose plan may have an earlier layout than its coordinator's state.
func Restored(clusterConfig *wire.ClusterConfig, old *wire.Roster) *wire.Roster {
	r := Initial(clusterConfig)
	if old.GetLayout() != nil && !proto.Equal(old.GetLayout(), r.GetLayout()) {
		r.Version, r.Layout = r.GetVersion()+1, old.GetLayout()
	}
	return r
}
