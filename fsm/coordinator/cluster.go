package coordinator

import (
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

// cluster is the part that has the cluster's configuration, its members, its feature level and its time.
type cluster struct {
	*common
	state  *State
	roster *wire.Roster
}

func (c *cluster) apply(command *wire.Command) (*wire.Result, error) {
	switch kind := command.GetKind().(type) {
	case *wire.Command_Found:
		c.bootstrap(kind.Found)
		return &wire.Result{}, fsm.CheckLevel(kind.Found.GetPlan().GetFeatures())
	case *wire.Command_Raise:
		c.raise(kind.Raise.GetLevel())
		return &wire.Result{}, fsm.CheckLevel(kind.Raise.GetLevel())
	case *wire.Command_Reshape:
		answer, err := roster.Apply(c.roster, int(c.charter.GetPlan().GetReplicas()), kind.Reshape)
		if err == nil {
			c.roster = answer.GetRoster()
		}
		return &wire.Result{Roster: answer}, err
	case *wire.Command_Tick:
		c.now = max(c.now, min(time.Duration(kind.Tick.GetTo()), c.now+maxTick))
		for _, p := range c.parts {
			p.tick()
		}
		return c.answer(&wire.Ruling{})
	default:
		return nil, nil
	}
}

// Roster returns who belongs to the cluster, and that cluster's id. A state
// from a backup is the old cluster's until the new one's charter has applied.
func (s *State) Roster() (_ *wire.Roster, cluster string) {
	return s.cluster.roster, s.charter.GetCluster()
}

func (c *cluster) bootstrap(charter *wire.Charter) {
	if c.charter != nil && c.charter.GetCluster() == charter.GetCluster() {
		return
	}
	if c.charter != nil {
		c.state.Disown()
	}
	c.charter, c.roster = charter, roster.Founding(charter)
}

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
		Now: int64(c.now), Commits: c.state.commits, Charter: c.charter, Roster: c.roster}})}
}

func (c *cluster) restore(from *chunk) error {
	if header := from.GetHeader(); header != nil {
		c.now, c.state.commits, c.charter, c.roster = time.Duration(header.GetNow()), header.GetCommits(), header.GetCharter(), header.GetRoster()
	}
	return fsm.CheckLevel(c.roster.GetLevel())
}
