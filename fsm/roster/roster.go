// Package roster is the part of the coordinator's state machine that says who
// belongs to the cluster, and where each group should run.
//
// Invariants:
//   - A roster is replaced, never changed, and each has a version of its own.
//   - A node has at most one assignment of its directory in a group, and an assignment that has been dropped never returns.
//   - An assignment is dropped only after its group has reported a configuration without it.
package roster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

const (
	// MaxMembers is far above what a Raft group gains from.
	MaxMembers = 32
	maxVacated = 64
)

// Outdated is the objection to a change that was checked against an earlier version.
const Outdated = "the roster has changed meanwhile"

// Initial is the roster that a cluster configuration stands for.
func Initial(clusterConfig *wire.ClusterConfig) *wire.Roster {
	plan := clusterConfig.GetPlan()
	r := &wire.Roster{Version: 1, Level: fsm.StoredLevel(plan.GetFeatures()), Layout: plan.GetLayout()}
	for i, node := range plan.GetNodes()[:min(len(plan.GetNodes()), len(clusterConfig.GetDirectories()))] {
		r.Members = append(r.Members, &wire.Member{Node: node, Directory: clusterConfig.GetDirectories()[i],
			Coordinator: slices.Contains(plan.GetCoordinator().GetNodes(), node), Shards: slices.Contains(plan.GetShardNodes(), node)})
	}
	for _, placement := range Placements(plan) {
		replicaSet := &wire.ReplicaSet{Group: placement.GetGroup()}
		for _, node := range placement.GetNodes() {
			replicaSet.Wanted = append(replicaSet.Wanted, &wire.Assignment{Node: node, Directory: Member(r, node).GetDirectory()})
		}
		r.Groups = append(r.Groups, replicaSet)
	}
	return r
}

// Placements lists a plan's groups, the coordinator first.
func Placements(plan *wire.Plan) []*wire.Placement {
	all := append([]*wire.Placement{plan.GetCoordinator()}, plan.GetShards()...)
	for number := uint32(1); number < plan.GetLayout().GetDeciders(); number++ {
		all = append(all, &wire.Placement{Group: layout.Decider(number), Nodes: plan.GetCoordinator().GetNodes()})
	}
	return all
}

// Level is the feature level that every member can apply.
func Level(r *wire.Roster) uint32 { return max(r.GetLevel(), fsm.Level1) }

// Member returns the member with a name, or nil.
func Member(r *wire.Roster, node string) *wire.Member {
	return find(r.GetMembers(), func(m *wire.Member) bool { return m.GetNode() == node })
}

// ReplicaSet returns a group's assignments, or nil.
func ReplicaSet(r *wire.Roster, group string) *wire.ReplicaSet {
	return find(r.GetGroups(), func(s *wire.ReplicaSet) bool { return s.GetGroup() == group })
}

// Assignments lists all that may be in a group's configuration.
func Assignments(s *wire.ReplicaSet) []*wire.Assignment {
	return slices.Concat(s.GetWanted(), s.GetLeaving())
}

// AssignmentOf returns a directory's assignment among some, or nil.
func AssignmentOf(assignments []*wire.Assignment, directory string) *wire.Assignment {
	return find(assignments, func(assignment *wire.Assignment) bool { return assignment.GetDirectory() == directory })
}

// Nodes names the nodes of some assignments, sorted.
func Nodes(assignments []*wire.Assignment) []string {
	nodes := make([]string, len(assignments))
	for i, assignment := range assignments {
		nodes[i] = assignment.GetNode()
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
func Apply(old *wire.Roster, replicas int, change *wire.MemberChange) (*wire.RosterAnswer, error) {
	e := edit{&wire.Roster{}, replicas}
	proto.Merge(e.Roster, old)
	e.Version++
	var objection string
	switch kind := change.GetKind().(type) {
	case *wire.MemberChange_Add:
		objection = e.add(kind.Add)
	case *wire.MemberChange_Remove:
		objection = e.remove(kind.Remove)
	case *wire.MemberChange_Replace:
		objection = e.replace(kind.Replace)
	case *wire.MemberChange_Claim:
		objection = e.claim(kind.Claim)
	case *wire.MemberChange_Announce:
		objection = e.announce(kind.Announce)
	case *wire.MemberChange_Settled_:
		objection = e.settle(kind.Settled)
	case *wire.MemberChange_Resize_:
		objection = e.resize(kind.Resize)
	case *wire.MemberChange_Moved_:
		objection = e.moved(kind.Moved)
	default:
		return nil, fmt.Errorf("the change %T of the roster is %w", kind, fsm.ErrUnreadable)
	}
	if change.GetSettled() == nil && change.GetMoved() == nil && change.GetVersion() != old.GetVersion() {
		objection = Outdated
	}
	if objection != "" {
		return &wire.RosterAnswer{Roster: old, Objection: objection}, nil
	}
	e.dropLeavers()
	return &wire.RosterAnswer{Roster: e.Roster}, nil
}

func (e edit) add(invited *wire.Member) (objection string) {
	if earlier := Member(e.Roster, invited.GetNode()); earlier != nil && earlier.GetDirectory() == "" && !e.assigned(earlier) {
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

// replace leaves the old assignments where they are until the newcomer claims the name.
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
		if old := find(group.GetWanted(), func(s *wire.Assignment) bool { return s.GetNode() == member.GetNode() }); old != nil {
			e.unassign(group, old)
			e.assignment(group, member)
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

func (e edit) settle(report *wire.MemberChange_Settled) (objection string) {
	group := ReplicaSet(e.Roster, report.GetGroup())
	if group.GetChanging() == 0 || group.GetChanging() != report.GetChanging() {
		return Outdated
	}
	group.Leaving, group.Changing, group.Settled = nil, 0, group.GetChanging()
	return ""
}

func (e edit) assigned(member *wire.Member) bool {
	return slices.ContainsFunc(e.Groups, func(group *wire.ReplicaSet) bool { return slices.Contains(Nodes(Assignments(group)), member.GetNode()) })
}

func (e edit) dropLeavers() {
	e.Members = slices.DeleteFunc(e.Members, func(member *wire.Member) bool {
		gone := member.GetLeaving() && !e.assigned(member)
		if gone {
			e.vacate(member)
		}
		return gone
	})
}
