package roster

import (
	"cmp"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// Spread reports whether the leaders belong on different nodes. They do once some node lacks a replica
// of some shard, or there are several deciding groups. Until then a commit is quickest with all on one node.
func Spread(r *wire.Roster) bool {
	hosts := len(edit{Roster: r}.hosts((*wire.Member).GetShards))
	// A node of the first release would pull the shards' leaders back to the coordinator's.
	return Level(r) > fsm.Level1 && (r.GetLayout().GetWantedDeciders() > 1 ||
		slices.ContainsFunc(shardSets(r), func(s *wire.ReplicaSet) bool { return len(s.GetWanted()) < hosts }))
}

// Leaders says which node should lead each group. Every node works out the same from the roster alone.
// A group's load is taken to be its share of the slots, since keys and names hash evenly.
func Leaders(r *wire.Roster) map[string]string {
	l, leaders := Layout(r), map[string]string{}
	weight := func(group string) int {
		return layout.Owned(l, group, wire.SlotKind_KEYS).Len() + layout.Owned(l, group, wire.SlotKind_NAMES).Len()
	}
	load := map[string]int{}
	// The shards choose first, since they have fewer nodes to choose from.
	others := slices.DeleteFunc(slices.Clone(r.GetGroups()), func(s *wire.ReplicaSet) bool { return layout.IsShard(s.GetGroup()) })
	for _, group := range append(shardSets(r), others...) {
		if nodes := Nodes(group.GetWanted()); len(nodes) > 0 {
			idlest := slices.MinFunc(nodes, func(a, b string) int { return cmp.Compare(load[a], load[b]) })
			leaders[group.GetGroup()] = idlest
			load[idlest] += max(1, weight(group.GetGroup()))
		}
	}
	return leaders
}
