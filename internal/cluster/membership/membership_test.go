package membership

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

var (
	quiet   = slog.New(slog.DiscardHandler)
	errLost = errors.New("the answer was lost")
)

// fakeCoordinator keeps a roster, of which its router knows only the first.
type fakeCoordinator struct {
	*wire.Roster
	router *route.Router
	// meanwhile is logged just before the next change.
	meanwhile  *wire.MemberChange
	loseAnswer bool
}

func newCoordinator() *fakeCoordinator {
	nodes := []string{"n1", "n2"}
	plan := &wire.Plan{Nodes: nodes, ShardNodes: nodes, Features: fsm.Level1,
		Coordinator: &wire.Placement{Group: route.Coordinator, Nodes: nodes[:1]}, Shards: []*wire.Placement{{Group: "g", Nodes: nodes}}}
	c := &fakeCoordinator{Roster: roster.Initial(&wire.ClusterConfig{Plan: plan, Directories: []string{"d1", "d2"}}), router: route.New(plan, nil, nil)}
	c.publish()
	return c
}

func (c *fakeCoordinator) publish() { c.router.Reroute(c.Roster, map[string]route.Node{"n1": c}) }

func (c *fakeCoordinator) apply(change *wire.MemberChange) *wire.RosterAnswer {
	answer, _ := roster.Apply(c.Roster, 2, change)
	c.Roster = answer.GetRoster()
	return answer
}

func (c *fakeCoordinator) force(change *wire.MemberChange) {
	change.Version = c.GetVersion()
	c.apply(change)
}

func (c *fakeCoordinator) Call(_ context.Context, call *wire.Call) (*wire.Result, error) {
	if call.GetRoster() != nil {
		return &wire.Result{Roster: &wire.RosterAnswer{Roster: c.Roster}}, nil
	}
	if c.meanwhile != nil {
		c.force(c.meanwhile)
	}
	answer, lost := c.apply(call.GetCommand().GetMemberChange()), c.loseAnswer
	if c.meanwhile, c.loseAnswer = nil, false; lost {
		return nil, errLost
	}
	return &wire.Result{Roster: answer}, nil
}

func replace() *wire.MemberChange {
	return &wire.MemberChange{Kind: &wire.MemberChange_Replace{Replace: &wire.Member{Node: "n2"}}}
}

func claim(directory string) *wire.MemberChange {
	return &wire.MemberChange{Kind: &wire.MemberChange_Claim{Claim: &wire.Member{Node: "n2", Directory: directory}}}
}

func TestAChangeCountsOnlyAgainstTheRosterThatItWasChosenFor(t *testing.T) {
	c := newCoordinator()
	c.force(replace())
	c.meanwhile = claim("new")
	var seen []uint64
	_, err := Change(t.Context(), c.router, func(r *wire.Roster) (*wire.MemberChange, error) {
		if seen = append(seen, r.GetVersion()); len(seen) > 1 {
			return replace(), Objection("it is in use")
		}
		return replace(), nil
	})
	if !errors.Is(err, Objection("it is in use")) || !slices.Equal(seen, []uint64{2, 3}) || roster.Member(c.Roster, "n2").GetDirectory() != "new" {
		t.Errorf("it chose for %v, and left %v: %v", seen, c.Roster, err)
	}
}

func TestAnObjectionAfterALostAnswerProvesNothing(t *testing.T) {
	for _, lost := range []bool{false, true} {
		c := newCoordinator()
		c.force(replace())
		if c.loseAnswer = lost; !lost {
			c.meanwhile = claim("rival")
		}
		_, err := Change(t.Context(), c.router, func(*wire.Roster) (*wire.MemberChange, error) { return claim("new"), nil })
		if _, refused := errors.AsType[Objection](err); err == nil || refused == lost {
			t.Errorf("with an answer lost: %t, it gave %v", lost, err)
		}
	}
}

func TestAClaimTakesOnlyAnInvitationAndAnAnnouncementOnlyItsOwnName(t *testing.T) {
	c := newCoordinator()
	for _, step := range []struct {
		before          *wire.MemberChange
		lost            bool
		directory, want string
	}{{nil, false, "emptied", "d2"}, {replace(), true, "new", "new"}, {nil, false, "new", "new"}, {nil, false, "rival", "new"}} {
		if c.loseAnswer = step.lost; step.before != nil {
			c.force(step.before)
		}
		answer, err := Claim(t.Context(), c.router, &wire.Member{Node: "n2", Directory: step.directory})
		if err != nil || answer.GetObjection() != "" || roster.Member(answer.GetRoster(), "n2").GetDirectory() != step.want {
			t.Errorf("%+v: got %v, %v", step, answer, err)
		}
	}
	for _, step := range [][2]string{{"d2", ""}, {"new", "moved"}} {
		latest, err := Announce(t.Context(), c.router, &wire.Member{Node: "n2", Directory: step[0], Address: "moved"})
		if err != nil || roster.Member(latest, "n2").GetAddress() != step[1] {
			t.Errorf("%v: got %v, %v", step, latest, err)
		}
	}
}

// fakeGroup leads, though no read is confirmed.
type fakeGroup struct {
	replica.Log
	leadership      replica.Leadership
	proposed        *wire.Command
	voters, settles bool
	wanted          []replica.Member
	meanwhile       func()
}

func (g *fakeGroup) Leadership() *replica.Leadership   { return &g.leadership }
func (g *fakeGroup) ReadBarrier(context.Context) error { return replica.ErrNotLeader }
func (g *fakeGroup) HasVoters([]replica.Member) bool   { return g.voters }

func (g *fakeGroup) Propose(_ context.Context, command *wire.Command) (*wire.Result, error) {
	g.proposed = command
	return &wire.Result{}, nil
}

func (g *fakeGroup) Reconfigure(_ context.Context, wanted []replica.Member) (bool, error) {
	if g.wanted = wanted; g.meanwhile != nil {
		g.meanwhile()
	}
	return g.settles, nil
}

func (g *fakeGroup) leadFor(t *testing.T, d time.Duration, chore func(context.Context)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g.leadership.Set(true)
		ctx, cancel := context.WithTimeout(t.Context(), d)
		defer cancel()
		chore(ctx)
	})
}

func TestADeposedLeaderGivesNoRoster(t *testing.T) {
	server := Server{Log: &fakeGroup{}, State: replica.NewState(upgrade.NewCoordinator())}
	if result, err := server.Serve(t.Context(), &wire.Call{Kind: &wire.Call_Roster{Roster: &wire.Call_Empty{}}}); err == nil {
		t.Errorf("it answered %v", result)
	}
}

func TestAGroupMovesByTheLatestRosterAndReportsOnlyWhatItHasReached(t *testing.T) {
	for name, each := range map[string]struct {
		heard, voters, settles, overtaken bool
		changing                          uint64
	}{
		"on its way":                       {heard: true, changing: 3},
		"there":                            {heard: true, settles: true},
		"there under an earlier leader":    {heard: true, voters: true, settles: true},
		"ahead of this node's roster":      {settles: true},
		"there, as the roster moves again": {heard: true, settles: true, overtaken: true, changing: 5},
	} {
		c, group := newCoordinator(), &fakeGroup{voters: each.voters, settles: each.settles}
		c.force(replace())
		if c.force(claim("new")); each.heard {
			c.publish()
		}
		if each.overtaken {
			group.meanwhile = func() { c.force(replace()); c.force(claim("newer")) }
		}
		group.leadFor(t, reconfigurePoll*3/2, func(ctx context.Context) { Reconfigure(ctx, "g", group, c.router, quiet) })
		want := []replica.Member{{Node: "n1", Directory: "d1"}, {Node: "n2", Directory: "new", Since: 3}}
		if set := roster.ReplicaSet(c.Roster, "g"); !slices.Equal(group.wanted, want) || set.GetChanging() != each.changing {
			t.Errorf("%s: it moves to %v, and the roster has %v", name, group.wanted, set)
		}
	}
}

func TestALevelIsRaisedOnlyOnceEveryMemberCanApplyIt(t *testing.T) {
	able := &wire.Description{Directory: "d2", Level: fsm.Features}
	for name, each := range map[string]struct {
		group   string
		second  *wire.Description
		before  *wire.MemberChange
		cluster uint32
		raises  bool
	}{
		"all can":                       {group: route.Coordinator, second: able, raises: true},
		"one is old":                    {group: route.Coordinator, second: &wire.Description{Directory: "d2"}},
		"one is down":                   {group: route.Coordinator},
		"one is invited":                {group: route.Coordinator, before: replace()},
		"one that is leaving is down":   {group: route.Coordinator, before: &wire.MemberChange{Kind: &wire.MemberChange_Remove{Remove: "n2"}}},
		"another directory answers":     {group: route.Coordinator, second: &wire.Description{Directory: "former", Level: fsm.Features}},
		"a shard, before the cluster":   {group: "g", second: able},
		"a shard, once the cluster has": {group: "g", cluster: fsm.Features, raises: true},
	} {
		c, group := newCoordinator(), &fakeGroup{}
		if each.before != nil {
			c.force(each.before)
		}
		c.Level = each.cluster
		c.publish()
		asked := c.GetVersion()
		raiser := Raiser{Group: each.group, Log: group, Level: func() uint32 { return fsm.Level1 }, Router: c.router, Logger: quiet,
			Describe: func(_ context.Context, node string) (*wire.Description, error) {
				if node == "n1" {
					// The answers are about the members from before this change.
					c.force(&wire.MemberChange{Kind: &wire.MemberChange_Add{Add: &wire.Member{Node: "n3"}}})
					c.publish()
					return &wire.Description{Directory: "d1", Level: fsm.Features}, nil
				}
				if each.second == nil {
					return nil, errLost
				}
				return each.second, nil
			}}
		group.leadFor(t, raisePoll*3/2, raiser.Run)
		if raise := group.proposed.GetRaise(); (raise != nil) != each.raises || each.raises && !proto.Equal(raise, &wire.Raise{Level: fsm.Features, RosterVersion: asked}) {
			t.Errorf("%s: it proposes %v", name, raise)
		}
	}
}

func TestNamesAndAddressesThatWouldBeMisreadAreRefused(t *testing.T) {
	for _, name := range []string{"", "a/b", "..", "a=b", "a,b", "a\n"} {
		if CheckName(name) == nil {
			t.Errorf("the name %q passes", name)
		}
	}
	for _, address := range []string{"", "host", ":1", "host:0", "host:65536", "a,b:1"} {
		if CheckAddress(address) == nil {
			t.Errorf("the address %q passes", address)
		}
	}
}
