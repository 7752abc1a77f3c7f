package roster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/decree/decree/internal/wire"
)

// spread takes the seats of those who leave, runs the coordinator on every node
// that may, and deals the shards' replicas out evenly, moving as few as it can.
func (e edit) spread() (objection string) {
	for i, group := range e.Groups {
		for _, seat := range slices.Clone(group.GetWanted()) {
			if Member(e.Roster, seat.GetNode()).GetLeaving() {
				e.unseat(group, seat)
			}
		}
		size, hosts := MaxMembers, e.hosts((*wire.Member).GetCoordinator)
		if i > 0 {
			size, hosts = e.replicas, e.shardHosts()
		}
		for _, host := range hosts {
			if len(group.GetWanted()) < size && !holds(group, host) {
				e.seat(group, host)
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
	group := find(e.Groups[1:], func(g *wire.Seating) bool { return holds(g, busiest) && !holds(g, idlest) })
	e.unseat(group, SeatOf(group.GetWanted(), busiest.GetDirectory()))
	e.seat(group, idlest)
	return true
}

// hosts lists the members in a role that can take a new seat.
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

func (e edit) load(member *wire.Member) (shards int) {
	for _, group := range e.Groups[1:] {
		if holds(group, member) {
			shards++
		}
	}
	return shards
}

func holds(group *wire.Seating, member *wire.Member) bool {
	return SeatOf(group.GetWanted(), member.GetDirectory()) != nil
}

// seat takes back a seat that was leaving, whose log is still there, or makes a new one.
func (e edit) seat(group *wire.Seating, member *wire.Member) {
	seat := cmp.Or(SeatOf(group.GetLeaving(), member.GetDirectory()),
		&wire.Seat{Node: member.GetNode(), Directory: member.GetDirectory(), Since: e.Version})
	group.Leaving = slices.DeleteFunc(group.Leaving, func(s *wire.Seat) bool { return s == seat })
	group.Wanted, group.Changing = append(group.Wanted, seat), e.Version
}

func (e edit) unseat(group *wire.Seating, seat *wire.Seat) {
	group.Wanted = slices.DeleteFunc(group.Wanted, func(s *wire.Seat) bool { return s == seat })
	if group.Changing = e.Version; seat.GetSince() != e.Version { // else nobody has heard of it
		group.Leaving = append(group.Leaving, seat)
	}
}
