package node

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// starting is a bootstrap that has listened for long enough.
func starting(t *testing.T, d *dialer) *bootstrap {
	t.Helper()
	f, err := newBootstrap(Config{ID: "n1", Peers: []string{"given"}, Shape: Shape{Shards: 1}}, d, quiet)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	if f.wait <= DefaultElectionTimeout {
		t.Errorf("it listens for only %v", f.wait)
	}
	f.began = f.began.Add(-time.Hour)
	return f
}

// stepWith takes a step among the others, and says what it did.
func stepWith(t *testing.T, f *bootstrap, others ...*wire.Introduction) string {
	t.Helper()
	before := stored(t, f.dir)
	awaited, err := f.step(t.Context(), append([]*wire.Introduction{f.self()}, others...), make([]error, 1+len(others)))
	switch after := stored(t, f.dir); {
	case after.GetBootstrapped() && len(after.GetAssignments()) > 0:
		return "bootstraps"
	case after.GetBootstrapped():
		return "enters"
	case !proto.Equal(before, after):
		return "agrees"
	case err != nil:
		return "refuses"
	case awaited != nil:
		return "waits"
	default:
		return "spins"
	}
}

func TestAClusterIsBootstrappedOnlyOnceAllHaveAgreed(t *testing.T) {
	plan := threeNodes().GetPlan()
	agreeWith := func(third string) *wire.ClusterConfig {
		f := starting(t, dialerTo(t, dirWith(t, unused("n1")), fakePeer{}, fakePeer{}))
		stepWith(t, f, &wire.Introduction{Identity: unused("n2"), Plan: plan}, &wire.Introduction{Identity: unused(third), Plan: plan})
		return stored(t, f.dir).GetClusterConfig()
	}
	configs := map[string]*wire.ClusterConfig{"agreed": agreeWith("n3"), "earlier": agreeWith("emptied")}
	if configs["agreed"].GetCluster() == configs["earlier"].GetCluster() {
		t.Error("clusters of different directories have one id")
	}
	const called = "fedcba9876543210/n1"
	for _, each := range []struct {
		nodes, call string
		early       bool
		want        string
	}{
		{nodes: "new new new", want: "agrees"},
		{nodes: "new agreed agreed", want: "agrees"},
		{nodes: "agreed agreed new", want: "waits"},
		{nodes: "agreed agreed agreed", want: "bootstraps"},
		{nodes: "new new silent", want: "waits"},
		{nodes: "new new repairing", want: "waits"},
		{nodes: "repairing new new", want: "waits"},
		{nodes: "new new earlier", want: "refuses"},
		{nodes: "earlier new new", want: "refuses"},
		{nodes: "new new new", early: true, want: "waits"},
		{nodes: "new new new", call: called, want: "refuses"},
		{nodes: "new new new", call: "fedcba9876543210/n2", want: "agrees"},
		{nodes: "new new new", call: "/n1", want: "agrees"},
		{nodes: "agreed agreed agreed", call: called, want: "bootstraps"},
	} {
		var all []*wire.Introduction
		for i, state := range strings.Fields(each.nodes) {
			one := &wire.Introduction{Identity: unused(plan.GetNodes()[i]), Plan: plan}
			switch one.Identity.ClusterConfig = configs[state]; state {
			case "silent":
				one = nil
			case "repairing":
				one.Identity.Repairing, one.Plan = true, nil
			}
			all = append(all, one)
		}
		f := starting(t, dialerTo(t, dirWith(t, all[0].GetIdentity()), fakePeer{}, fakePeer{}))
		if f.noteCall(each.call); each.early {
			f.wait = 2 * time.Hour
		}
		if got := stepWith(t, f, all[1:]...); got != each.want || !proto.Equal(f.self().GetPlan(), all[0].GetPlan()) {
			t.Errorf("%+v: it %s, and plans %v", each, got, f.self().GetPlan())
		}
	}
}

func TestInitialMembersNeedTheSamePlan(t *testing.T) {
	f := starting(t, dialerTo(t, dirWith(t, unused("n1")), fakePeer{}, fakePeer{}))
	for want, change := range map[string]func(*wire.Plan){
		"":                      func(*wire.Plan) {},
		"plans another cluster": func(p *wire.Plan) { p.Features-- },
		"the restored backup":   func(p *wire.Plan) { p.Backup = "sum" },
		"--quota":               func(p *wire.Plan) { p.Quota++ },
		"--name-retention":      func(p *wire.Plan) { p.NameRetention++ },
	} {
		theirs := threeNodes().GetPlan()
		change(theirs)
		if err := f.disagreement([]*wire.Introduction{f.self(), nil, {Identity: unused("n3"), Plan: theirs}}); !says(err, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestANodeJoinsOnlyAsTheDirectoryThatTheClusterKnows(t *testing.T) {
	knowing := func(directory string) *wire.Roster {
		r := rosterAt(2, nil, nil)
		r.Members[0].Directory = directory
		return r
	}
	granted := &wire.RosterAnswer{Roster: knowing("d-n1")}
	for name, each := range map[string]struct {
		me     *wire.Identity
		shards int
		known  string
		answer *wire.RosterAnswer
		want   string
		claims int32
	}{
		"invited":                     {answer: granted, want: "enters", claims: 1},
		"repairing":                   {me: &wire.Identity{Repairing: true}, known: "old", answer: granted, want: "enters", claims: 1},
		"an initial member":           {me: &wire.Identity{ClusterConfig: threeNodes()}, want: "bootstraps"},
		"emptied":                     {known: "old", answer: &wire.RosterAnswer{Roster: knowing("old")}, want: "refuses", claims: 1},
		"second to claim":             {answer: &wire.RosterAnswer{Roster: knowing("rival")}, want: "refuses", claims: 1},
		"objected to":                 {answer: &wire.RosterAnswer{Roster: knowing("d-n1"), Objection: "no"}, want: "refuses", claims: 1},
		"emptied, with no majority":   {known: "old", want: "waits refuses", claims: 2},
		"invited, with no majority":   {want: "waits waits waits", claims: 3},
		"repairing, with no majority": {me: &wire.Identity{Repairing: true}, known: "old", want: "waits waits waits", claims: 3},
		"with other settings":         {shards: 2, answer: granted, want: "refuses"},
		"restored":                    {me: &wire.Identity{Restored: threeNodes().GetPlan()}, answer: granted, want: "refuses"},
	} {
		var claims atomic.Int32
		peer := fakePeer{change: func(claimant *wire.Member) (*wire.RosterAnswer, error) {
			if claims.Add(1); each.answer == nil || claimant.GetDirectory() != "d-n1" || claimant.GetAddress() == "" {
				return nil, errNoReply
			}
			return each.answer, nil
		}}
		me, theirs := unused("n1"), initialMember("n2")
		proto.Merge(me, each.me)
		theirs.Roster = knowing(each.known)
		f := starting(t, dialerTo(t, dirWith(t, me), peer, fakePeer{}))
		f.shape.Shards = each.shards
		var did []string
		for range strings.FieldsSeq(each.want) {
			did = append(did, stepWith(t, f, &wire.Introduction{Identity: theirs}, nil))
		}
		if strings.Join(did, " ") != each.want || claims.Load() != each.claims {
			t.Errorf("%s: it %v, with %d claims", name, did, claims.Load())
		}
		if after := stored(t, f.dir); each.want == "enters" && (after.GetRepairing() || !proto.Equal(after.GetRoster(), granted.GetRoster())) {
			t.Errorf("%s: it has become %v", name, after)
		}
	}
}

func TestARepairedNodeLooksForItsClusterBeyondItsPeersFlag(t *testing.T) {
	f := starting(t, dialerTo(t, dirWith(t, &wire.Identity{Node: "n1", Directory: "new", Repairing: true, Roster: rosterAt(2, nil, nil)})))
	if did := stepWith(t, f, nil, nil); did != "waits" || len(f.listed) != 3 {
		t.Errorf("it %s, and asks %v", did, f.listed)
	}
}

func TestANodeThatListsOnlyItselfNotesThatItIsNotAlone(t *testing.T) {
	d := dialerTo(t, dirWith(t, unused("n1")))
	m, self := &member{node: "n1", dir: d.dir, dialer: d}, &wire.Member{Node: "n1", Directory: "d-n1"}
	joined := &wire.Member{Node: "n2", Directory: "d-n2"}
	for _, each := range []struct {
		members []*wire.Member
		refusal string
	}{
		{[]*wire.Member{self, {Node: "n2"}}, ""},
		{[]*wire.Member{self, joined}, "bootstraps no other"},
		{[]*wire.Member{self}, ""},
		{[]*wire.Member{{Node: "n1"}, joined}, "bootstraps no other"}, // it is being replaced
		{[]*wire.Member{joined}, ""},
	} {
		must(t, m.keepNote(&wire.Roster{Members: each.members}))
		if _, err := newBootstrap(Config{ID: "n1"}, d, quiet); !says(err, each.refusal) {
			t.Errorf("emptied among %v, it starts with %v", each.members, err)
		}
	}
	must(t, os.Symlink("no/such/folder", d.dir.notePath()))
	if err := m.keepNote(&wire.Roster{Members: []*wire.Member{self, joined}}); err == nil {
		t.Error("a note that cannot be written passes")
	}
}

func TestAMemberGoesByAMajorityOfItsListedPeers(t *testing.T) {
	in := func(cluster, node string) fakePeer {
		identity := initialMember(node)
		identity.ClusterConfig.Cluster = cluster
		return fakePeer{introduce: func(*wire.IntroduceRequest) *wire.Introduction { return &wire.Introduction{Identity: identity} }}
	}
	own := threeNodes().GetCluster()
	m, _ := running(t)
	for _, each := range []struct {
		peers   []fakePeer
		refusal string
	}{
		{[]fakePeer{in("other", "n2"), in(own, "n3")}, ""},
		{[]fakePeer{in("other", "n2"), in("other", "n3")}, "are cluster other"},
		{[]fakePeer{in("other", "n2"), in("other", "n3"), {}}, "are cluster other"}, // n4 is no member
		{[]fakePeer{in(own, "n3"), in(own, "n2")}, "the node there is n3"},
	} {
		life, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		err := starting(t, dialerTo(t, m.dir, each.peers...)).verify(&member{cluster: own, dir: m.dir, router: m.router, life: life})
		if !says(err, each.refusal) || life.Err() != nil {
			t.Errorf("got %v, want %q", err, each.refusal)
		}
		cancel()
	}
}

func TestAnAddressThatItsNodeHasLeftIsNotDialled(t *testing.T) {
	identity := initialMember("n1")
	roster.Member(identity.GetRoster(), "n2").Address, roster.Member(identity.GetRoster(), "n3").Address = "new", "its own"
	identity.Roster.Vacated = []string{"n2=old"}
	d := &dialer{listed: map[string]string{"n2": "old", "n3": "listed"}, dir: dirWith(t, identity)}
	if got := []string{d.address("n2"), d.address("n3")}; !slices.Equal(got, []string{"new", "listed"}) {
		t.Errorf("it dials %v", got)
	}
}
