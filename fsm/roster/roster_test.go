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

func founded() *wire.Roster {
	one := []string{"n1"}
	plan := &wire.Plan{Nodes: one, ShardNodes: one, Coordinator: &wire.Placement{Group: "coordinator", Nodes: one}}
	for i := range shards {
		plan.Shards = append(plan.Shards, &wire.Placement{Group: fmt.Sprint("shard-", i), Nodes: one})
	}
	return Founding(&wire.Charter{Plan: plan, Directories: []string{"first"}})
}

func anyChange(t *rapid.T, r *wire.Roster) *wire.Reshape {
	node := fmt.Sprint("n", rapid.IntRange(1, 6).Draw(t, "node"))
	member := &wire.Member{Node: node, Directory: fmt.Sprint("d", r.GetVersion()), Address: node + ":1", Coordinator: true, Shards: true}
	group := rapid.SampledFrom(r.GetGroups()).Draw(t, "group")
	change := rapid.SampledFrom([]*wire.Reshape{
		{Kind: &wire.Reshape_Add{Add: member}}, {Kind: &wire.Reshape_Claim{Claim: member}},
		{Kind: &wire.Reshape_Remove{Remove: node}}, {Kind: &wire.Reshape_Replace{Replace: member}},
		{Kind: &wire.Reshape_Settled_{Settled: &wire.Reshape_Settled{Group: group.GetGroup(), Changing: group.GetChanging()}}},
	}).Draw(t, "change")
	change.Version = r.GetVersion()
	return change
}

func seatsOf(r *wire.Roster) map[string]string {
	groups := map[string]string{}
	for _, group := range r.GetGroups() {
		for _, seat := range Seats(group) {
			groups[fmt.Sprint(group.GetGroup(), " ", seat.GetDirectory(), " ", seat.GetSince())] = group.GetGroup()
		}
	}
	return groups
}

func TestAnyChangesKeepTheInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, dropped := founded(), map[string]bool{}
		var sent []*wire.Reshape
		for range 150 {
			change, before := anyChange(t, r), proto.CloneOf(r)
			answer, err := Apply(r, replicas, change)
			if err != nil || !proto.Equal(r, before) {
				t.Fatalf("the old roster has changed, or: %v", err)
			}
			if r = answer.GetRoster(); answer.GetObjection() != "" {
				continue
			}
			seats := seatsOf(r)
			for seat, group := range seatsOf(before) {
				if dropped[seat] = seats[seat] == ""; dropped[seat] && change.GetSettled().GetGroup() != group {
					t.Fatalf("%s was dropped without its group's word", seat)
				}
			}
			for seat := range seats {
				if dropped[seat] {
					t.Fatalf("%s is back", seat)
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
		for _, seat := range Seats(group) {
			if Member(r, seat.GetNode()) == nil || SeatOf(Seats(group), seat.GetDirectory()) != seat {
				t.Fatalf("%v is no member's, or not its only one in %v", seat, group)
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
