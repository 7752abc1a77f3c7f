package service

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/wire"
)

// ListShards implements api.ClusterServer.
func (c Cluster) ListShards(ctx context.Context, _ *api.ListShardsRequest) (*api.Shards, error) {
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	latest, stale := c.latestRoster(ctx)
	list := c.shards(ctx, latest)
	list.Stale = stale
	return list, nil
}

func (c Cluster) shards(ctx context.Context, r *wire.Roster) *api.Shards {
	ctx, cancel := brief(ctx)
	defer cancel()
	l := roster.Layout(r)
	list := &api.Shards{Wanted: l.GetWantedShards(), Percent: layout.Percent(l)}
	if move := l.GetMove(); move != nil {
		list.Moving = fmt.Sprintf("%s of %d slots from %s to %s", strings.ToLower(move.GetKind().String()), fsm.SlotSet(move.GetSlots()).Len(), move.GetGiver(), move.GetReceiver())
	}
	var surveys sync.WaitGroup
	for _, replicaSet := range r.GetGroups() {
		name := replicaSet.GetGroup()
		group := &api.Shards_Group{Name: name, Nodes: roster.Nodes(roster.Assignments(replicaSet)),
			Slots: uint32(layout.Owned(l, name, wire.SlotKind_KEYS).Len() + layout.Owned(l, name, wire.SlotKind_NAMES).Len())}
		if layout.IsShard(name) {
			list.Shards = append(list.Shards, group)
		} else {
			list.Deciders = append(list.Deciders, group)
		}
		surveys.Go(func() {
			survey, leader, _ := c.router.Survey(ctx, name) // it shows as having no leader
			group.Leader, group.UsedBytes = leader, survey.GetUsed()
		})
	}
	surveys.Wait()
	return list
}

// ResizeShards implements api.ClusterServer.
func (c Cluster) ResizeShards(ctx context.Context, request *api.ResizeShardsRequest) (*api.Shards, error) {
	wanted := request.GetShards()
	if wanted < 1 || wanted > layout.MaxShards {
		return nil, invalid(fmt.Errorf("the number of shards is %d; it must be from 1 to %d", wanted, layout.MaxShards))
	}
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	latest, err := c.changeRoster(ctx, func(ctx context.Context, r *wire.Roster) (*wire.MemberChange, error) {
		switch {
		case roster.Layout(r).GetWantedShards() == wanted:
			return nil, nil
		case roster.Level(r) < fsm.Level2:
			return nil, membership.Objection("a resize needs feature level 2, which waits for " + c.awaited(ctx))
		}
		return &wire.MemberChange{Kind: &wire.MemberChange_Resize_{Resize: &wire.MemberChange_Resize{Shards: wanted}}}, c.checkFit(ctx, r, wanted)
	})
	if err != nil {
		return nil, err
	}
	return c.shards(ctx, latest), nil
}

// checkFit objects to fewer shards if one could be over its quota. A move itself asks for no room, since it cannot be called off.
func (c Cluster) checkFit(ctx context.Context, r *wire.Roster, wanted uint32) error {
	settings, err := c.settings(ctx)
	if err != nil || settings.GetQuota() == 0 || wanted > roster.Layout(r).GetWantedShards() {
		return err
	}
	used := map[string]int64{}
	for _, shard := range c.shards(ctx, r).GetShards() {
		used[shard.GetName()] = shard.GetUsedBytes()
	}
	var most int64
	for _, sources := range layout.Heirs(roster.Layout(r), wanted) {
		var bytes int64
		for _, source := range sources {
			bytes += used[source] // one tag may have all of it
		}
		most = max(most, bytes)
	}
	if most > settings.GetQuota() {
		return membership.Objection(fmt.Sprintf("one of %d shards could get %d bytes, which is over the quota of %s; run decree config set quota first",
			wanted, most, showSize(settings.GetQuota())))
	}
	return nil
}
