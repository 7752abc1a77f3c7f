package node

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/fsm/upgrade"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

func TestAReplicaLastsJustAsLongAsItsAssignment(t *testing.T) {
	m, life := running(t)
	for _, step := range []struct {
		roster *wire.Roster
		want   string
		since  uint64
	}{
		{rosterAt(2, nil, since(0)), "kept", 0},
		{rosterAt(3, since(0), nil), "kept", 0},
		{rosterAt(6, since(5), nil), "new", 5}, // it has missed the roster without any
		{rosterAt(4, nil, nil), "kept", 5},
		{rosterAt(7, nil, nil), "none", 0},
		{rosterAt(6, since(5), nil), "none", 0},
		{rosterAt(8, since(8), nil), "new", 8},
	} {
		before, latest := m.replicas()[shard0], max(stored(t, m.dir).GetRoster().GetVersion(), step.roster.GetVersion())
		must(t, errors.Join(m.adopt(step.roster), context.Cause(life)))
		got, identity := "new", stored(t, m.dir)
		switch m.replicas()[shard0] {
		case nil:
			got = "none"
		case before:
			got = "kept"
		}
		since, held := identity.GetAssignments()[shard0]
		if got != step.want || since != step.since || held != (got != "none") || held != exists(filepath.Join(m.dir.logs(), shard0)) ||
			identity.GetRoster().GetVersion() != latest || m.router.Roster().GetVersion() != latest {
			t.Fatalf("after roster %d its replica is %s, and it has stored %v", step.roster.GetVersion(), got, identity)
		}
		// Only the initial log has entries.
		if err := m.disk.Confront("n2", &wire.Witness{Group: shard0, Since: since, Progress: &wire.Progress{Term: 1}}); (err == nil) != (held && since == 0) {
			t.Fatalf("after roster %d it has another replica's log: %v", step.roster.GetVersion(), err)
		}
	}
	if err := m.host(&wire.ReplicaSet{Group: "no/such/folder", Wanted: since(9)}); err == nil || len(stored(t, m.dir).GetAssignments()) != 2 {
		t.Errorf("with no log it holds %v: %v", stored(t, m.dir).GetAssignments(), err)
	}
}

func TestARosterIsWrittenDownBeforeItIsActedOn(t *testing.T) {
	m, life := running(t)
	block(t, m.dir.identityPath())
	if m.learn(rosterAt(2, nil, nil)); life.Err() == nil || m.replicas()[shard0] == nil || m.router.Roster().GetVersion() != 1 {
		t.Errorf("it goes by %v: %v", m.router.Roster(), context.Cause(life))
	}
	if err := m.host(&wire.ReplicaSet{Group: "shard-1", Wanted: since(2)}); err == nil || m.replicas()["shard-1"] != nil {
		t.Errorf("it runs a replica that a start would not know: %v", err)
	}
}

func TestADirectoryThatIsNoLongerAMembersStopsForGood(t *testing.T) {
	for want, members := range map[string][]*wire.Member{
		"has been removed":  {{Node: "n2", Directory: "d-n2"}},
		"has been replaced": {{Node: "n1"}},
		"no longer its own": {{Node: "n1", Directory: "successor"}},
	} {
		m, life := running(t)
		latest := rosterAt(2, nil, nil)
		latest.Members = members
		m.learn(latest)
		_, again := newBootstrap(Config{ID: "n1"}, m.dialer, quiet)
		if !says(context.Cause(life), want) || !says(again, want) || !exists(filepath.Join(m.dir.logs(), shard0)) {
			t.Errorf("it stops with %v and starts with %v, want %q and its data kept", context.Cause(life), again, want)
		}
	}
}

func TestOnlyAMemberOfThisClusterIsHeard(t *testing.T) {
	m, _ := running(t)
	for _, each := range []struct {
		change func(*wire.Identity)
		want   uint64
	}{
		{func(i *wire.Identity) { i.Bootstrapped = false }, 1},
		{func(i *wire.Identity) { i.ClusterConfig.Cluster = "other" }, 1},
		{func(i *wire.Identity) { i.Roster.Groups = nil }, 1},
		{func(*wire.Identity) {}, 2},
	} {
		other := initialMember("n2")
		other.Roster.Version = 2
		each.change(other)
		if m.hear(other); stored(t, m.dir).GetRoster().GetVersion() != each.want {
			t.Fatalf("after %v its roster is not %d", other, each.want)
		}
	}
}

// Until its first entry applies, a restored coordinator has the roster of the cluster that was backed up.
func TestTheRosterInABackupIsNotFollowed(t *testing.T) {
	for cluster, want := range map[string]bool{threeNodes().GetCluster(): true, "restored": false} {
		d := dialerTo(t, dirWith(t, unused("n4")))
		synctest.Test(t, func(t *testing.T) {
			state := replica.NewState(upgrade.NewCoordinator())
			_, err := state.Apply([]*wire.Command{{Kind: &wire.Command_Bootstrap{Bootstrap: threeNodes()}}})
			must(t, err)
			life, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			m := &member{node: "n4", cluster: cluster, dir: d.dir, dialer: d, life: life, fail: func(error) {}}
			m.hosted.Store(&map[string]*hosted{route.Coordinator: {machine: state}})
			if m.followCoordinator(); (stored(t, d.dir).GetRoster() != nil) != want {
				t.Errorf("in cluster %s it follows: %t", cluster, !want)
			}
		})
	}
}
