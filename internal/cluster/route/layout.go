package route

import (
	"context"
	"errors"
	"slices"

	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// ErrNoGroup is for a group that has been removed, or that this node has yet to hear of.
var ErrNoGroup = errors.New("the cluster has no group")

// Layout is that of the Roster. It is the same pointer for as long as that stays.
func (r *Router) Layout() *wire.Layout { return r.table.Load().layout }

// Watch is Roster, with a channel that is closed when there is another.
func (r *Router) Watch() (*wire.Roster, <-chan struct{}) {
	t := r.table.Load()
	return t.roster, t.replaced
}

// Removed reports whether a shard is gone for good.
func (r *Router) Removed(group string) bool {
	return slices.Contains(layout.Removed(r.Layout()), group)
}

// SameVoters reports whether two groups have a majority whenever either has.
func (r *Router) SameVoters(a, b string) bool {
	groups := r.table.Load().groups
	return groups[a] != nil && groups[b] != nil && groups[a].voters != "" && groups[a].voters == groups[b].voters
}

// AwaitLayout is for a caller that a group has sent away. It has the node ask for the
// latest roster, and gives that a moment. It reports false if the context has ended.
func (r *Router) AwaitLayout(ctx context.Context) bool {
	select {
	case r.stale <- struct{}{}:
	default:
	}
	return pace.Pause(ctx, retryPause)
}

// Stale tells the node when its roster may be behind.
func (r *Router) Stale() <-chan struct{} { return r.stale }
