// Package roster is the part of the coordinator's state machine that says who
// belongs to the cluster, and where each group should run.
//
// Invariants:
//   - A roster is replaced, never changed, and each has a version of its own.
//   - A node has at most one seat of its directory in a group, and a seat that has been dropped never returns.
//   - A seat is dropped only after its group has reported a configuration without it.
package roster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

const (
	// MaxMembers is far above what a Raft group gains from.
	MaxMembers = 32
	maxVacated = 64
)

// Outdated is the objection to a change that was checked against an earlier version.
const Outdated = "the roster has changed meanwhile"

// Founding is the roster that a charter stands for.
func Founding(charter *wire.Charter) *wire.Roster {
	plan := charter.GetPlan()
	r := &wire.Roster{Version: 1, Level: fsm.StoredLevel(plan.GetFeatures())}
	for i, node := range plan.GetNodes()[:min(len(plan.GetNodes()), len(charter.GetDirectories()))] {
		r.Members = append(r.Members, &wire.Member{Node: node, Directory: charter.GetDirectories()[i],
			Coordinator: slices.Contains(plan.GetCoordinator().GetNodes(), node), Shards: slices.Contains(plan.GetShardNodes(), node)})
	}
	for _, placement := range append([]*wire.Placement{plan.GetCoordinator()}, plan.GetShards()...) {
		seating := &wire.Seating{Group: placement.GetGroup()}
		for _, node := range placement.GetNodes() {
			seating.Wanted = append(seating.Wanted, &wire.Seat{Node: node, Directory: Member(r, node).GetDirectory()})
		}
		r.Groups = append(r.Groups, seating)
	}
	return r
}

// Level is the feature level that every member can apply.
func Level(r *wire.Roster) uint32 { return max(r.GetLevel(), fsm.Level1) }

// Member returns the member with a name, or nil.
func Member(r *wire.Roster, node string) *wire.Member {
	return find(r.GetMembers(), func(m *wire.Member) bool { return m.GetNode() == node })
}

// Seating returns a group's seats, or nil.
func Seating(r *wire.Roster, group string) *wire.Seating {
	return find(r.GetGroups(), func(s *wire.Seating) bool { return s.GetGroup() == group })
}

// Seats lists all that may be in a group's configuration.
func Seats(s *wire.Seating) []*wire.Seat { return slices.Concat(s.GetWanted(), s.GetLeaving()) }

// SeatOf returns a directory's seat among some, or nil.
func SeatOf(seats []*wire.Seat, directory string) *wire.Seat {
	return find(seats, func(seat *wire.Seat) bool { return seat.GetDirectory() == directory })
}

// Nodes names the nodes of some seats, sorted.
func Nodes(seats []*wire.Seat) []string {
	nodes := make([]string, len(seats))
	for i, seat := range seats {
		nodes[i] = seat.GetNode()
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Vacated reports whether a node has left an address, or any if that is empty.
func Vacated(r *wire.Roster, node, address string) bool {
	return slices.ContainsFunc(r.GetVacated(), func(entry string) bool {
		return entry == node+"="+address || address == "" && strings.HasPrefix(entry, node+"=")
	})
}

func find[T any](list []*T, match func(*T) bool) *T {
	if at := slices.IndexFunc(list, match); at >= 0 {
		return list[at]
	}
	return nil
}

// edit is the next version of a roster, in the making.
type edit struct {
	*wire.Roster
	replicas int // of a shard
}

// Apply returns the roster after a change. With an objection it is the old one.
func Apply(old *wire.Roster, replicas int, change *wire.Reshape) (*wire.RosterAnswer, error) {
	e := edit{&wire.Roster{}, replicas}
	proto.Merge(e.Roster, old)
	e.Version++
	var objection string
	switch kind := change.GetKind().(type) {
	case *wire.Reshape_Add:
		objection = e.add(kind.Add)
	case *wire.Reshape_Remove:
		objection = e.remove(kind.Remove)
	case *wire.Reshape_Replace:
		objection = e.replace(kind.Replace)
	case *wire.Reshape_Claim:
		objection = e.claim(kind.Claim)
	case *wire.Reshape_Announce:
		objection = e.announce(kind.Announce)
	case *wire.Reshape_Settled_:
		objection = e.settle(kind.Settled)
	default:
		return nil, fmt.Errorf("the change %T of the roster is %w", kind, fsm.ErrUnreadable)
	}
	if change.GetSettled() == nil && change.GetVersion() != old.GetVersion() {
		objection = Outdated
	}
	if objection != "" {
		return &wire.RosterAnswer{Roster: old, Objection: objection}, nil
	}
	e.dropLeavers()
	return &wire.RosterAnswer{Roster: e.Roster}, nil
}

func (e edit) add(invited *wire.Member) (objection string) {
	if earlier := Member(e.Roster, invited.GetNode()); earlier != nil && earlier.GetDirectory() == "" && !e.seated(earlier) {
		earlier.Coordinator, earlier.Shards = invited.GetCoordinator(), invited.GetShards()
		return e.locate(earlier, invited.GetAddress())
	}
	switch {
	case Member(e.Roster, invited.GetNode()) != nil:
		return invited.GetNode() + " is a member already; to give it a new data directory, replace it"
	case len(e.Members) >= MaxMembers:
		return fmt.Sprintf("a cluster has at most %d members", MaxMembers)
	}
	member := &wire.Member{Node: invited.GetNode(), Coordinator: invited.GetCoordinator(), Shards: invited.GetShards()}
	e.Members = append(e.Members, member)
	slices.SortFunc(e.Members, func(a, b *wire.Member) int { return cmp.Compare(a.GetNode(), b.GetNode()) })
	return e.locate(member, invited.GetAddress())
}

func (e edit) remove(node string) (objection string) {
	member := Member(e.Roster, node)
	if member == nil {
		return node + " is not a member"
	}
	member.Leaving = true
	return e.spread()
}

// replace leaves the old seats where they are until the newcomer claims the name.
func (e edit) replace(old *wire.Member) (objection string) {
	member := Member(e.Roster, old.GetNode())
	if member == nil || member.GetLeaving() {
		return old.GetNode() + " is not a member, or is leaving"
	}
	member.Directory = ""
	return e.locate(member, cmp.Or(old.GetAddress(), member.GetAddress()))
}

func (e edit) claim(claimant *wire.Member) (objection string) {
	member := Member(e.Roster, claimant.GetNode())
	if member == nil || member.GetDirectory() != "" || member.GetLeaving() || claimant.GetDirectory() == "" {
		return claimant.GetNode() + " is not invited"
	}
	member.Directory = claimant.GetDirectory()
	for _, group := range e.Groups {
		if old := find(group.GetWanted(), func(s *wire.Seat) bool { return s.GetNode() == member.GetNode() }); old != nil {
			e.unseat(group, old)
			e.seat(group, member)
		}
	}
	return cmp.Or(e.locate(member, claimant.GetAddress()), e.spread())
}

func (e edit) announce(self *wire.Member) (objection string) {
	member := Member(e.Roster, self.GetNode())
	if member == nil || member.GetDirectory() != self.GetDirectory() {
		return self.GetNode() + " is not that member"
	}
	e.move(member, self.GetAddress())
	return ""
}

// locate gives a newcomer an address that no other member has.
func (e edit) locate(member *wire.Member, address string) (objection string) {
	if other := find(e.Members, func(m *wire.Member) bool { return m != member && m.GetAddress() == address }); other != nil && address != "" {
		return fmt.Sprintf("%s is the address of %s", address, other.GetNode())
	}
	e.move(member, address)
	return ""
}

func (e edit) move(member *wire.Member, address string) {
	if member.GetAddress() != "" {
		e.vacate(member)
	}
	member.Address = address
	e.Vacated = slices.DeleteFunc(e.Vacated, func(entry string) bool { return entry == member.GetNode()+"="+address })
}

func (e edit) vacate(member *wire.Member) {
	e.Vacated = append(e.Vacated, member.GetNode()+"="+member.GetAddress())
	e.Vacated = e.Vacated[max(0, len(e.Vacated)-maxVacated):]
}

func (e edit) settle(report *wire.Reshape_Settled) (objection string) {
	group := Seating(e.Roster, report.GetGroup())
	if group.GetChanging() == 0 || group.GetChanging() != report.GetChanging() {
		return Outdated
	}
	group.Leaving, group.Changing, group.Settled = nil, 0, group.GetChanging()
	return ""
}

func (e edit) seated(member *wire.Member) bool {
	return slices.ContainsFunc(e.Groups, func(group *wire.Seating) bool { return slices.Contains(Nodes(Seats(group)), member.GetNode()) })
}

func (e edit) dropLeavers() {
	e.Members = slices.DeleteFunc(e.Members, func(member *wire.Member) bool {
		gone := member.GetLeaving() && !e.seated(member)
		if gone {
			e.vacate(member)
		}
		return gone
	})
}
