package roster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// spread takes the assignments of those who leave, runs the deciding groups on every node
// that may, and deals the shards' replicas out evenly, moving as few as it can.
func (e edit) spread() (objection string) {
	for _, group := range e.Groups {
		for _, assignment := range slices.Clone(group.GetWanted()) {
			if Member(e.Roster, assignment.GetNode()).GetLeaving() {
				e.unassign(group, assignment)
			}
		}
		size, hosts := MaxMembers, e.hosts((*wire.Member).GetCoordinator)
		if layout.IsShard(group.GetGroup()) {
			size, hosts = e.replicas, e.shardHosts()
		}
		for _, host := range hosts {
			if len(group.GetWanted()) < size && !holds(group, host) {
				e.assignment(group, host)
			}
		}
		if len(group.GetWanted()) == 0 {
			return fmt.Sprintf("no other node could hold %s; add one first", group.GetGroup())
		}
	}
	for e.level() {
	}
	return ""
}

// level moves one replica from the busiest node to the idlest, if that evens them out.
func (e edit) level() (moved bool) {
	hosts := e.shardHosts()
	if len(hosts) == 0 {
		return false
	}
	idlest, busiest := hosts[0], hosts[len(hosts)-1]
	if e.load(busiest)-e.load(idlest) < 2 {
		return false
	}
	group := find(shardSets(e.Roster), func(g *wire.ReplicaSet) bool { return holds(g, busiest) && !holds(g, idlest) })
	e.unassign(group, AssignmentOf(group.GetWanted(), busiest.GetDirectory()))
	e.assignment(group, idlest)
	return true
}

// hosts lists the members in a role that can take a new assignment.
func (e edit) hosts(inRole func(*wire.Member) bool) []*wire.Member {
	return slices.DeleteFunc(slices.Clone(e.Members), func(m *wire.Member) bool {
		return !inRole(m) || m.GetLeaving() || m.GetDirectory() == ""
	})
}

// shardHosts has the idlest first.
func (e edit) shardHosts() []*wire.Member {
	hosts := e.hosts((*wire.Member).GetShards)
	slices.SortStableFunc(hosts, func(a, b *wire.Member) int { return cmp.Compare(e.load(a), e.load(b)) })
	return hosts
}

func (e edit) load(member *wire.Member) (replicas int) {
	for _, group := range e.Groups {
		if layout.IsShard(group.GetGroup()) && holds(group, member) {
			replicas++
		}
	}
	return replicas
}

func holds(group *wire.ReplicaSet, member *wire.Member) bool {
	return AssignmentOf(group.GetWanted(), member.GetDirectory()) != nil
}

// assignment takes back an assignment that was leaving, whose log is still there, or makes a new one.
func (e edit) assignment(group *wire.ReplicaSet, member *wire.Member) {
	assignment := cmp.Or(AssignmentOf(group.GetLeaving(), member.GetDirectory()),
		&wire.Assignment{Node: member.GetNode(), Directory: member.GetDirectory(), Since: e.Version})
	group.Leaving = slices.DeleteFunc(group.Leaving, func(s *wire.Assignment) bool { return s == assignment })
	group.Wanted, group.Changing = append(group.Wanted, assignment), e.Version
}

func (e edit) unassign(group *wire.ReplicaSet, assignment *wire.Assignment) {
	group.Wanted = slices.DeleteFunc(group.Wanted, func(s *wire.Assignment) bool { return s == assignment })
	if group.Changing = e.Version; assignment.GetSince() != e.Version { // else nobody has heard of it
		group.Leaving = append(group.Leaving, assignment)
	}
}
