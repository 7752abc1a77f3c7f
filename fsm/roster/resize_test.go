package roster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

func propose(t *testing.T, r *wire.Roster, change *wire.MemberChange) (_ *wire.Roster, objection string) {
	t.Helper()
	before := proto.CloneOf(r)
	change.Version = r.GetVersion()
	answer, err := Apply(r, replicas, change)
	if err != nil || !proto.Equal(r, before) {
		t.Fatalf("the old roster has changed, or: %v", err)
	}
	return answer.GetRoster(), answer.GetObjection()
}

func mustChange(t *testing.T, r *wire.Roster, change *wire.MemberChange) *wire.Roster {
	t.Helper()
	r, objection := propose(t, r, change)
	if objection != "" {
		t.Fatalf("%v: %s", change, objection)
	}
	return r
}

func resizeTo(shards, deciders uint32) *wire.MemberChange {
	return &wire.MemberChange{Kind: &wire.MemberChange_Resize_{Resize: &wire.MemberChange_Resize{Shards: shards, Deciders: deciders}}}
}

func withNode(t *testing.T, r *wire.Roster) *wire.Roster {
	t.Helper()
	node := fmt.Sprint("n", len(r.GetMembers())+1)
	member := &wire.Member{Node: node, Directory: node, Address: node + ":1", Coordinator: true, Shards: true}
	r = mustChange(t, r, &wire.MemberChange{Kind: &wire.MemberChange_Add{Add: member}})
	return mustChange(t, r, &wire.MemberChange{Kind: &wire.MemberChange_Claim{Claim: member}})
}

func moveOn(t *testing.T, r *wire.Roster) *wire.Roster {
	t.Helper()
	report := &wire.MemberChange{Kind: &wire.MemberChange_Moved_{Moved: &wire.MemberChange_Moved{Move: r.GetLayout().GetMove()}}}
	r = mustChange(t, r, report)
	if again, _ := propose(t, r, report); again != r {
		t.Fatal("a late copy of a move's report has changed the roster")
	}
	return r
}

func raised() *wire.Roster {
	r := bootstrapped()
	r.Level = fsm.Level2
	return r
}

// checkGroups fails unless the roster has just the layout's groups, each on enough nodes, with the shards dealt out evenly.
func checkGroups(t *testing.T, r *wire.Roster) {
	t.Helper()
	l, load := Layout(r), map[string]int{}
	if len(r.GetGroups()) != len(l.GetShards())+int(l.GetDeciders()) {
		t.Fatalf("%d groups stand for %d shards and %d deciding groups", len(r.GetGroups()), len(l.GetShards()), l.GetDeciders())
	}
	for _, shard := range l.GetShards() {
		nodes := Nodes(ReplicaSet(r, shard.GetGroup()).GetWanted())
		if len(nodes) != min(replicas, len(r.GetMembers())) {
			t.Fatalf("%s is on %v", shard.GetGroup(), nodes)
		}
		for _, node := range nodes {
			load[node]++
		}
	}
	loads := make([]int, len(r.GetMembers()))
	for i, member := range r.GetMembers() {
		loads[i] = load[member.GetNode()]
	}
	if slices.Max(loads)-slices.Min(loads) > 1 {
		t.Fatalf("the replicas are dealt out as %v", load)
	}
	for number := range l.GetDeciders() {
		if nodes := Nodes(ReplicaSet(r, layout.Decider(number)).GetWanted()); len(nodes) != len(r.GetMembers()) {
			t.Fatalf("%s is on %v", layout.Decider(number), nodes)
		}
	}
	for group, leader := range Leaders(r) {
		if !slices.Contains(Nodes(ReplicaSet(r, group).GetWanted()), leader) {
			t.Fatalf("%s is to lead %s, and has no replica of it", leader, group)
		}
	}
}

func TestResizesFoundAndDropGroups(t *testing.T) {
	for seed := range uint64(20) {
		random, r, founders := rand.New(rand.NewPCG(seed, 0)), raised(), map[string][]string{}
		for range 60 {
			switch choice := random.IntN(10); {
			case choice == 0 && len(r.GetMembers()) < MaxMembers:
				r = withNode(t, r)
			case choice == 1 || r.GetLayout().GetMove() == nil:
				r = mustChange(t, r, resizeTo(random.Uint32N(9), random.Uint32N(4)))
			default:
				r = moveOn(t, r)
			}
			checkGroups(t, r)
			for _, group := range r.GetGroups()[1:] {
				name, nodes := group.GetGroup(), Nodes(group.GetFounders())
				first, known := founders[name]
				// Two founders' lists would be two groups of one name.
				if known && !slices.Equal(first, nodes) || len(nodes) == 0 && ReplicaSet(bootstrapped(), name) == nil {
					t.Fatalf("seed %d: %s was founded by %v, and now by %v", seed, name, first, nodes)
				}
				founders[name] = nodes
			}
		}
	}
}

func TestAResizeIsRefusedPastTheLimitsAndAtLevel1(t *testing.T) {
	for change, r := range map[*wire.MemberChange]*wire.Roster{resizeTo(2, 0): bootstrapped(), resizeTo(layout.MaxShards+1, 0): raised(), resizeTo(0, layout.MaxDeciders+1): raised()} {
		if after, objection := propose(t, r, change); objection == "" || after != r {
			t.Errorf("%v is taken at level %d", change, Level(r))
		}
	}
}

func TestLeadersSpreadOnceThereAreMoreNodesThanReplicas(t *testing.T) {
	r := raised()
	for nodes := 2; nodes <= 9; nodes++ {
		r = withNode(t, r)
		deciders := layout.DecidersFor(nodes, replicas)
		for r = mustChange(t, r, resizeTo(uint32(2*nodes), deciders)); r.GetLayout().GetMove() != nil; {
			r = moveOn(t, r)
		}
		if Spread(r) != (nodes > replicas) {
			t.Errorf("with %d nodes the leaders are spread: %t", nodes, Spread(r))
		}
		shards, others := map[string]int{}, map[string]int{}
		for group, leader := range Leaders(r) {
			if layout.IsShard(group) {
				shards[leader]++
			} else {
				others[leader]++
			}
		}
		if counts := slices.Sorted(maps.Values(shards)); len(counts) != nodes || counts[nodes-1] > 3 || len(others) != int(deciders) {
			t.Errorf("%d nodes lead the shards as %v, and the deciding groups as %v", nodes, shards, others)
		}
	}
}
