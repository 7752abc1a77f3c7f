package roster

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/decree/decree/internal/wire"
)

const (
	shards   = 5
	replicas = 3
)

func bootstrapped() *wire.Roster {
	one := []string{"n1"}
	plan := &wire.Plan{Nodes: one, ShardNodes: one, Coordinator: &wire.Placement{Group: "coordinator", Nodes: one}}
	for i := range shards {
		plan.Shards = append(plan.Shards, &wire.Placement{Group: fmt.Sprint("shard-", i), Nodes: one})
	}
	return Initial(&wire.ClusterConfig{Plan: plan, Directories: []string{"first"}})
}

func anyChange(t *rapid.T, r *wire.Roster) *wire.MemberChange {
	node := fmt.Sprint("n", rapid.IntRange(1, 6).Draw(t, "node"))
	member := &wire.Member{Node: node, Directory: fmt.Sprint("d", r.GetVersion()), Address: node + ":1", Coordinator: true, Shards: true}
	group := rapid.SampledFrom(r.GetGroups()).Draw(t, "group")
	change := rapid.SampledFrom([]*wire.MemberChange{
		{Kind: &wire.MemberChange_Add{Add: member}}, {Kind: &wire.MemberChange_Claim{Claim: member}},
		{Kind: &wire.MemberChange_Remove{Remove: node}}, {Kind: &wire.MemberChange_Replace{Replace: member}},
		{Kind: &wire.MemberChange_Settled_{Settled: &wire.MemberChange_Settled{Group: group.GetGroup(), Changing: group.GetChanging()}}},
	}).Draw(t, "change")
	change.Version = r.GetVersion()
	return change
}

func assignmentsOf(r *wire.Roster) map[string]string {
	groups := map[string]string{}
	for _, group := range r.GetGroups() {
		for _, assignment := range Assignments(group) {
			groups[fmt.Sprint(group.GetGroup(), " ", assignment.GetDirectory(), " ", assignment.GetSince())] = group.GetGroup()
		}
	}
	return groups
}

func TestAnyChangesKeepTheInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, dropped := bootstrapped(), map[string]bool{}
		var sent []*wire.MemberChange
		for range 150 {
			change, before := anyChange(t, r), proto.CloneOf(r)
			answer, err := Apply(r, replicas, change)
			if err != nil || !proto.Equal(r, before) {
				t.Fatalf("the old roster has changed, or: %v", err)
			}
			if r = answer.GetRoster(); answer.GetObjection() != "" {
				continue
			}
			assignments := assignmentsOf(r)
			for assignment, group := range assignmentsOf(before) {
				if dropped[assignment] = assignments[assignment] == ""; dropped[assignment] && change.GetSettled().GetGroup() != group {
					t.Fatalf("%s was dropped without its group's word", assignment)
				}
			}
			for assignment := range assignments {
				if dropped[assignment] {
					t.Fatalf("%s is back", assignment)
				}
			}
			checkPlaces(t, r)
			sent = append(sent, change)
			if late, _ := Apply(r, replicas, rapid.SampledFrom(sent).Draw(t, "late copy")); late.GetRoster() != r {
				t.Fatalf("a late copy made %v", late)
			}
		}
	})
}

func checkPlaces(t *rapid.T, r *wire.Roster) {
	load := map[string]int{}
	for _, member := range r.GetMembers() {
		if member.GetDirectory() != "" && !member.GetLeaving() {
			load[member.GetNode()] = 0
		}
	}
	for i, group := range r.GetGroups() {
		wanted, least := Nodes(group.GetWanted()), len(load)
		if i > 0 {
			least = min(least, replicas)
		}
		if len(wanted) != len(group.GetWanted()) || len(wanted) < max(1, least) || i > 0 && len(wanted) > replicas {
			t.Fatalf("with %d nodes a group has %v", len(load), group)
		}
		for _, assignment := range Assignments(group) {
			if Member(r, assignment.GetNode()) == nil || AssignmentOf(Assignments(group), assignment.GetDirectory()) != assignment {
				t.Fatalf("%v is no member's, or not its only one in %v", assignment, group)
			}
		}
		for _, node := range wanted {
			if _, active := load[node]; active && i > 0 {
				load[node]++
			}
		}
	}
	if loads := slices.Sorted(maps.Values(load)); len(loads) > 0 && loads[len(loads)-1]-loads[0] > 1 {
		t.Fatalf("the replicas are dealt out as %v", load)
	}
}
