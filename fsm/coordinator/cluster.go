package coordinator

import (
	"cmp"
	"iter"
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
		if kind.Configure.GetVersion() == c.settings.GetVersion()+1 {
			c.settings = kind.Configure
		}
		return c.answer(&wire.CoordinatorAnswer{Settings: c.settings})
	case *wire.Command_Limit:
		c.shortOfDisk = kind.Limit.GetShortOfDisk()
		return &wire.Result{}, nil
	case *wire.Command_Tick:
		c.now = max(c.now, min(time.Duration(kind.Tick.GetTo()), c.now+maxTick))
		for _, p := range c.parts {
			p.tick()
		}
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
	c.clusterConfig, c.roster, c.shortOfDisk = clusterConfig, roster.Initial(clusterConfig), false
	// A restored cluster keeps the settings that its plan does not have.
	c.settings = cmp.Or(proto.CloneOf(c.settings), &wire.Settings{})
	c.settings.Quota, c.settings.NameRetention = clusterConfig.GetPlan().GetQuota(), clusterConfig.GetPlan().GetNameRetention()
	c.settings.Version++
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
		Settings: c.settings, ShortOfDisk: c.shortOfDisk, Clock: c.state.timestamps.clock, Floor: c.state.timestamps.floor}})}
}

func (c *cluster) restore(from *chunk) error {
	if header := from.GetHeader(); header != nil {
		c.now, c.state.commits, c.clusterConfig, c.roster = time.Duration(header.GetNow()), header.GetCommits(), header.GetClusterConfig(), header.GetRoster()
		if c.settings, c.shortOfDisk = header.GetSettings(), header.GetShortOfDisk(); c.settings == nil && c.clusterConfig != nil {
			plan := c.clusterConfig.GetPlan() // it is level 1's
			c.settings = &wire.Settings{Version: 1, Quota: fsm.RaisedQuota(plan.GetQuota()), NameRetention: plan.GetNameRetention()}
		}
	}
	return fsm.CheckLevel(c.roster.GetLevel())
}
