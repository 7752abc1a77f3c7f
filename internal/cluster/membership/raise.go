package membership

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const raisePoll = 250 * time.Millisecond

// Describer asks a node about itself.
type Describer func(ctx context.Context, node string) (*wire.Description, error)

// DescribeAll returns what the members that answer say of themselves.
func DescribeAll(ctx context.Context, r *wire.Roster, describe Describer) map[string]*wire.Description {
	descriptions := map[string]*wire.Description{}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, member := range r.GetMembers() {
		calls.Go(func() {
			if description, err := describe(ctx, member.GetNode()); err == nil && description.GetDirectory() == member.GetDirectory() {
				mu.Lock()
				defer mu.Unlock()
				descriptions[member.GetNode()] = description
			}
		})
	}
	calls.Wait()
	return descriptions
}

// Awaited names the members that keep the cluster below this build's level. One
// that does not answer counts, since it may come back with the old release.
func Awaited(r *wire.Roster, descriptions map[string]*wire.Description) (nodes []string) {
	for _, member := range r.GetMembers() {
		if max(roster.Level(r), descriptions[member.GetNode()].GetLevel()) < fsm.Features {
			nodes = append(nodes, member.GetNode())
		}
	}
	return nodes
}

// Raiser takes one group to this build's feature level.
type Raiser struct {
	Group string
	Log   replica.Log
	// Level is that of this replica's state.
	Level    func() uint32
	Router   *route.Router
	Describe Describer
	Logger   *slog.Logger
}

// Run logs the raise when it is due and this replica leads, until the context ends.
func (r Raiser) Run(ctx context.Context) { replica.WhileLeading(ctx, r.Log, r.raise) }

func (r Raiser) raise(ctx context.Context) {
	for pace.Pause(ctx, raisePoll) && r.Level() < fsm.Features {
		try, cancel := context.WithTimeout(ctx, stepTimeout)
		if members := r.Router.Roster(); r.due(try, members) {
			raise := &wire.Raise{Level: fsm.Features, RosterVersion: members.GetVersion()}
			if _, err := r.Log.Propose(try, &wire.Command{Kind: &wire.Command_Raise{Raise: raise}}); err == nil && r.Level() == fsm.Features {
				r.Logger.Info("raised the feature level", "group", r.Group, "level", fsm.Features)
			}
		}
		cancel()
	}
}

// due leaves the decision to the coordinator, whose log orders it against changes of members. The shards follow.
func (r Raiser) due(ctx context.Context, members *wire.Roster) bool {
	if r.Group != route.Coordinator {
		return roster.Level(members) == fsm.Features
	}
	return len(Awaited(members, DescribeAll(ctx, members, r.Describe))) == 0
}
