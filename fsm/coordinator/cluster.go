package coordinator

import (
	"cmp"
	"iter"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/wire"
)

// maxTick bounds one step of cluster time, so that a leader whose clock jumps
// or whose process paused does not expire everything at once.
const maxTick = time.Second

// cluster is the part that has the cluster's configuration and settings, its members, its feature level and its time.
type cluster struct {
	*common
	roster *wire.Roster
}

func (c *cluster) apply(command *wire.Command) (*wire.Result, error) {
	switch kind := command.GetKind().(type) {
	case *wire.Command_Bootstrap:
		c.bootstrap(kind.Bootstrap)
		c.slots.Bootstrap(command)
		return &wire.Result{}, fsm.CheckLevel(kind.Bootstrap.GetPlan().GetFeatures())
	case *wire.Command_Raise:
		c.raise(kind.Raise.GetLevel())
		return &wire.Result{}, fsm.CheckLevel(kind.Raise.GetLevel())
	case *wire.Command_MemberChange:
		answer, err := roster.Apply(c.roster, int(c.clusterConfig.GetPlan().GetReplicas()), kind.MemberChange)
		if err == nil {
			c.roster = answer.GetRoster()
		}
		return &wire.Result{Roster: answer}, err
	case *wire.Command_Configure:
		// Another deciding group copies the coordinator's, and may have missed some.
		if ahead := int64(kind.Configure.GetVersion() - c.settings.GetVersion()); ahead == 1 || ahead > 1 && command.GetNow() != 0 {
			c.settings = kind.Configure
		}
		return c.answer(&wire.CoordinatorAnswer{Settings: c.settings})
	case *wire.Command_Limit:
		c.shortOfDisk = kind.Limit.GetShortOfDisk()
		return &wire.Result{}, nil
	case *wire.Command_Tick:
		c.now = max(c.now, min(time.Duration(kind.Tick.GetTo()), c.now+maxTick))
		c.tickAll()
		return c.answer(&wire.CoordinatorAnswer{})
	default:
		return nil, nil
	}
}

// Roster returns who belongs to the cluster, and that cluster's id. A state
// from a backup is the old cluster's until the new one's cluster configuration has applied.
func (s *State) Roster() (_ *wire.Roster, cluster string) {
	return s.cluster.roster, s.clusterConfig.GetCluster()
}

func (c *cluster) bootstrap(clusterConfig *wire.ClusterConfig) {
	if c.clusterConfig != nil && c.clusterConfig.GetCluster() == clusterConfig.GetCluster() {
		return
	}
	if c.clusterConfig != nil {
		c.state.AbandonUnfinished()
	}
	c.clusterConfig, c.roster, c.shortOfDisk = clusterConfig, roster.Restored(clusterConfig, c.roster), false
	// A restored cluster keeps the settings that its plan does not have.
	c.settings = cmp.Or(proto.CloneOf(c.settings), &wire.Settings{})
	c.settings.Quota, c.settings.NameRetention = clusterConfig.GetPlan().GetQuota(), clusterConfig.GetPlan().GetNameRetention()
	c.settings.Version++
	if plan := clusterConfig.GetPlan(); plan.GetLayout() != nil && plan.GetCoordinator() == nil {
		// A group that is founded later lets no name expire until it has the coordinator's settings.
		c.settings = &wire.Settings{NameRetention: math.MaxInt64 / 2}
	}
}

// Settings returns those in force.
func (s *State) Settings() *wire.Settings { return s.settings }

// raise takes over a state that was built at a lower level.
func (c *cluster) raise(level uint32) {
	if level <= roster.Level(c.roster) {
		return
	}
	c.roster = proto.CloneOf(c.roster)
	c.roster.Level = level
	c.roster.Version++
	c.state.adoptCommits()
}

func (c *cluster) snapshot() []iter.Seq[*chunk] {
	return []iter.Seq[*chunk]{oneChunk(&chunk{Header: &wire.CoordinatorChunk_Header{
		Now: int64(c.now), Commits: c.state.commits, ClusterConfig: c.clusterConfig, Roster: c.roster,
		Settings: c.settings, ShortOfDisk: c.shortOfDisk, Clock: c.state.timestamps.clock, Floor: c.state.timestamps.floor, Holding: c.slots.Holding}})}
}

func (c *cluster) restore(from *chunk) error {
	if header := from.GetHeader(); header != nil {
		c.slots.Holding = header.GetHolding()
		c.now, c.state.commits, c.clusterConfig, c.roster = time.Duration(header.GetNow()), header.GetCommits(), header.GetClusterConfig(), header.GetRoster()
		if c.settings, c.shortOfDisk = header.GetSettings(), header.GetShortOfDisk(); c.settings == nil && c.clusterConfig != nil {
			plan := c.clusterConfig.GetPlan() // it is level 1's
			c.settings = &wire.Settings{Version: 1, Quota: fsm.RaisedQuota(plan.GetQuota()), NameRetention: plan.GetNameRetention()}
		}
	}
	return fsm.CheckLevel(c.roster.GetLevel())
}
