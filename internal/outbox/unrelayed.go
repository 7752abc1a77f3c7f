package outbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/kv"
)

// Unrelayed counts the events on the shards. It returns nil if there are none, or one of the relays drains them.
// Any node may call it, at any feature level: it asks the shards only what a relay would.
func Unrelayed(ctx context.Context, router *route.Router, store *kv.Store, relays []*api.Relay) *api.UnrelayedEvents {
	if slices.ContainsFunc(relays, func(relay *api.Relay) bool { return relay.GetResource() == "" }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, countWait)
	defer cancel()
	var total source.Backlog
	for _, backlog := range inParallel(source.Shards(router, store), func(shard source.Source) source.Backlog {
		defer shard.Close()
		backlog, _ := shard.Count(ctx) // the status shows a shard that is down
		return backlog
	}) {
		total = source.Backlog{Events: total.Events + backlog.Events, Oldest: max(total.Oldest, backlog.Oldest)}
	}
	if total.Events == 0 {
		return nil
	}
	return &api.UnrelayedEvents{Backlog: wire.Capped(total.Events), OldestMs: wire.Capped(total.Oldest.Milliseconds())}
}

// DiagnoseUnrelayed fails a check if there are such events, since they fill the shards' quota for good.
func DiagnoseUnrelayed(events *api.UnrelayedEvents, node string) []*api.Finding {
	if events == nil {
		return nil
	}
	oldest := (time.Duration(events.GetOldestMs()) * time.Millisecond).Round(time.Second)
	return []*api.Finding{{Relay: api.NoRelay, Node: node, Check: "backlog",
		Detail: fmt.Sprintf("no relay drains the shards. Their backlog is %d, and the oldest event has waited %v", events.GetBacklog(), oldest),
		Mend:   "decree outbox add NAME --shards --sink URL"}}
}
