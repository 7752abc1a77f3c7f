package membership

import (
	"context"
	"log/slog"
	"time"

	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	reconfigurePoll = 50 * time.Millisecond
	stepTimeout     = 3 * time.Second
	// reportEvery is how often a change that does not get on says so.
	reportEvery = 10 * time.Second
)

// Group is a replica whose voters can change. [replica.Group] documents the methods.
type Group interface {
	replica.Log
	HasVoters(wanted []replica.Member) bool
	Reconfigure(ctx context.Context, wanted []replica.Member) (settled bool, _ error)
}

// Members names the replicas of a configuration in the roster.
func Members(assignments []*wire.Assignment) []replica.Member {
	members := make([]replica.Member, len(assignments))
	for i, assignment := range assignments {
		members[i] = replica.Member{Node: assignment.GetNode(), Directory: assignment.GetDirectory(), Since: assignment.GetSince()}
	}
	return members
}

// Reconfigure moves a group to where the roster wants it, whenever this replica leads, until the context ends.
func Reconfigure(ctx context.Context, name string, group Group, router *route.Router, logger *slog.Logger) {
	replica.WhileLeading(ctx, group, func(ctx context.Context) {
		for reported := time.Now(); pace.Pause(ctx, reconfigurePoll); {
			configuration := roster.ReplicaSet(router.Roster(), name)
			if configuration == nil || configuration.GetChanging() == 0 && group.HasVoters(Members(configuration.GetWanted())) {
				reported = time.Now()
				continue
			}
			if err := step(ctx, name, group, router); err != nil && ctx.Err() == nil && time.Since(reported) > reportEvery {
				reported = time.Now()
				logger.Warn("a change of replicas is waiting", "group", name, "because", err)
			}
		}
	})
}

// step goes by the latest roster, since this node's may lag behind what an earlier leader has done.
func step(ctx context.Context, name string, group Group, router *route.Router) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	latest, err := Latest(ctx, router)
	if err != nil {
		return err
	}
	configuration := roster.ReplicaSet(latest, name)
	if configuration == nil { // the shard has been removed
		return nil
	}
	settled, err := group.Reconfigure(ctx, Members(configuration.GetWanted()))
	if settled && configuration.GetChanging() != 0 {
		err = changeMembers(ctx, router, &wire.MemberChange{Kind: &wire.MemberChange_Settled_{
			Settled: &wire.MemberChange_Settled{Group: name, Changing: configuration.GetChanging()}}})
	}
	return err
}
