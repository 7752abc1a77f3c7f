package capacity

import (
	"slices"
	"testing"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

const (
	mib, gib = 1 << 20, 1 << 30
	shard    = "shard-0"
)

func threeNodes() *wire.Roster {
	nodes := []string{"n1", "n2", "n3"}
	return roster.Initial(&wire.ClusterConfig{Directories: nodes, Plan: &wire.Plan{Nodes: nodes,
		Coordinator: &wire.Placement{Group: "coordinator", Nodes: nodes}, Shards: []*wire.Placement{{Group: shard, Nodes: nodes}}}})
}

// roomy describes a node with plenty of disk, and a replica of the shard.
func roomy(applied uint64, group *wire.Space_Group) *wire.Description {
	return &wire.Description{Applied: map[string]uint64{shard: applied},
		Space: &wire.Space{Free: 100 * gib, Reserve: gib, Groups: map[string]*wire.Space_Group{shard: group}}}
}

func expectWarnings(t *testing.T, a Assessment, want ...string) {
	t.Helper()
	if want = slices.DeleteFunc(want, func(w string) bool { return w == "" }); !slices.Equal(a.Warnings, want) {
		t.Errorf("the warnings are %q, want %q", a.Warnings, want)
	}
}

func TestAGroupWarnsBeforeItIsFull(t *testing.T) {
	quota := &wire.Limits{Quota: 100 * mib}
	for name, each := range map[string]struct {
		limits       *wire.Limits
		used         int64
		rate         float64
		steady, full bool
		warning      string
	}{
		"no quota":       {limits: &wire.Limits{}, used: 50 * gib, rate: mib, steady: true},
		"empty":          {limits: &wire.Limits{}},
		"a burst":        {limits: quota, used: 40 * mib, rate: mib},
		"slow growth":    {limits: quota, used: 40 * mib, rate: 1, steady: true},
		"steady growth":  {limits: quota, used: 40 * mib, rate: mib / 128, steady: true, warning: "shard-0 has used 40 MiB of 100 MiB, and is full in 2 hours at the present rate"},
		"most of it":     {limits: quota, used: 80 * mib, rate: mib, warning: "shard-0 has used 80 MiB of 100 MiB, and is full in 20 seconds at the present rate"},
		"shrinking":      {limits: quota, used: 90 * mib, rate: -mib, warning: "shard-0 has used 90 MiB of 100 MiB"},
		"all but full":   {limits: quota, used: 99 * mib, full: true, warning: "shard-0 is full, at 99 MiB of 100 MiB; delete data or run decree config set quota"},
		"past its quota": {limits: quota, used: 120 * mib, rate: mib, full: true, warning: "shard-0 is full, at 120 MiB of 100 MiB; delete data or run decree config set quota"},
		"short of disk":  {limits: &wire.Limits{ShortOfDisk: true}, full: true, warning: "shard-0 is full, since most of its nodes are short of disk; delete data, add disk or lower disk-reserve"},
	} {
		t.Run(name, func(t *testing.T) {
			node := roomy(1, &wire.Space_Group{Limits: each.limits, Used: each.used, Rate: each.rate})
			node.Space.Steady = each.steady
			a := Assess(threeNodes(), map[string]*wire.Description{"n1": node})
			expectWarnings(t, a, each.warning)
			if group := a.Groups[shard]; group.GetFull() != each.full || (group.SecondsLeft != nil) != (each.rate > 0 && each.limits.GetQuota() > 0) {
				t.Errorf("the group is %v", group)
			}
		})
	}
}

func TestADiskWarnsBeforeItIsShort(t *testing.T) {
	for want, space := range map[string]*wire.Space{
		"": {Free: 10 * gib, Rate: gib},
		"n2 has only 1.0 GiB of disk left above its reserve":                                             {Free: 2 * gib},
		"n2 has only 9.0 GiB of disk left above its reserve, and is full in 2 hours at the present rate": {Free: 10 * gib, Rate: mib, Steady: true},
		"n2 is short of disk, with 512 MiB free of a reserve of 1.0 GiB":                                 {Free: gib / 2, Rate: mib},
	} {
		space.Reserve = gib
		expectWarnings(t, Assess(threeNodes(), map[string]*wire.Description{"n2": {Space: space}}), want)
	}
}

func TestTheFurthestReplicaSpeaksForItsGroup(t *testing.T) {
	limits := &wire.Limits{Quota: mib}
	a := Assess(threeNodes(), map[string]*wire.Description{
		"n1": {Applied: map[string]uint64{shard: 9}}, // of a release that tells no space
		"n2": roomy(8, &wire.Space_Group{Limits: limits}),
		"n3": roomy(7, &wire.Space_Group{Limits: limits, Used: mib})})
	if expectWarnings(t, a); len(a.Disks) != 2 || a.Groups[shard].GetQuotaBytes() != mib {
		t.Errorf("got %v", a)
	}
}

func TestOnlyAMajorityShortOfDiskStopsAGroup(t *testing.T) {
	members, all := threeNodes(), map[string]*wire.Description{}
	for i, node := range []string{"n1", "n2"} {
		all[node] = roomy(1, &wire.Space_Group{Limits: &wire.Limits{Version: 2}})
		all[node].Space.Free = 0
		if short := shortOfDisk(roster.ReplicaSet(members, shard), all); short != (i == 1) {
			t.Errorf("with %d of 3 nodes short, the group is short: %t", i+1, short)
		}
		// The logged limits say that the group has disk, which holds only for a minority.
		if InForce(2, members, all) != (i == 0) || InForce(3, members, all) {
			t.Errorf("with %d of 3 nodes short, the wrong limits count as in force", i+1)
		}
	}
}
