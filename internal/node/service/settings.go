package service

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

const (
	// spreadTimeout is how long a change of the settings waits for nodes that are up to go by it. The others do when they are back.
	spreadTimeout = 5 * time.Second
	spreadPoll    = 100 * time.Millisecond
)

// settings reads those in force. At level 1 they are the bootstrap's.
func (s *base) settings(ctx context.Context) (*wire.Settings, error) {
	if plan := s.clusterConfig.GetPlan(); s.router.Level() < fsm.Level2 {
		return &wire.Settings{Quota: plan.GetQuota(), NameRetention: plan.GetNameRetention()}, nil
	}
	result, err := s.router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: &wire.Lookup{Settings: true}}})
	if err != nil {
		return nil, unavailable(err)
	}
	return result.GetCoordinator().GetSettings(), nil
}

// configure logs what change makes of a copy of the settings. It calls that again until it changes
// nothing more, so another operator's change is never lost, and a late copy of this one does nothing.
func (s *base) configure(ctx context.Context, feature string, change func(*wire.Settings) error) (*wire.Settings, error) {
	if s.router.Level() < fsm.Level2 {
		return nil, s.tooEarly(ctx, feature)
	}
	current, err := s.settings(ctx)
	for err == nil {
		next := proto.CloneOf(current)
		if err := change(next); err != nil {
			return nil, err
		}
		if proto.Equal(next, current) {
			s.awaitSpread(ctx, current.GetVersion())
			return current, nil
		}
		next.Version++
		result, failure := s.router.Command(ctx, route.Coordinator, &wire.Command{Kind: &wire.Command_Configure{Configure: next}})
		if current = result.GetCoordinator().GetSettings(); failure != nil {
			err = unsettled(failure)
		}
	}
	return nil, err
}

// awaitSpread returns once all that answer go by a version of the settings, or when they have had their time.
func (s *base) awaitSpread(ctx context.Context, version uint64) {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(spreadTimeout, time.Until(deadline)/2))
	defer cancel()
	behind := func() bool {
		asking, cancel := context.WithTimeout(ctx, surveyTimeout)
		defer cancel()
		for _, node := range membership.DescribeAll(asking, s.router.Roster(), s.describe) {
			if node.GetSettingsVersion() < version {
				return true
			}
		}
		return slices.ContainsFunc(s.router.Roster().GetGroups(), func(group *wire.ReplicaSet) bool {
			survey, _, err := s.router.Survey(asking, group.GetGroup())
			return err == nil && survey.GetLimits().GetVersion() < version
		})
	}
	for ctx.Err() == nil && behind() {
		pace.Pause(ctx, spreadPoll)
	}
}
