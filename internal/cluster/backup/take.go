// Package backup takes one consistent cut of all groups, and reads it back.
//
// Every leader freezes its state. Only when all have, each confirms that it still
// leads and that nothing has changed. So between those two steps there was a
// moment at which all groups were just as frozen, and the backup is what a crash
// of every node at that moment would have left. No clock is involved: holding
// entries back meanwhile only makes it likely that a try succeeds.
package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"google.golang.org/protobuf/proto"
)

const (
	cutTries    = 8
	stepTimeout = 2 * time.Second
	// tryPause lets the groups work off what a failed try has held back.
	tryPause    = 500 * time.Millisecond
	readTimeout = 30 * time.Second
)

// cut is one try at freezing all groups.
type cut struct {
	router  *route.Router
	id      uint64
	config  *wire.ClusterConfig
	groups  []string
	level   uint32
	holders []string // the node that has each group frozen
}

// Take passes a backup's file to send, piece by piece.
func Take(ctx context.Context, router *route.Router, clusterConfig *wire.ClusterConfig, send func(*api.BackupPiece) error) error {
	for try := 1; ; try++ {
		c := &cut{router: router, id: router.Clock().NewID(0).High}
		level, err := c.take(ctx, clusterConfig)
		frozen := err == nil
		if frozen {
			err = c.stream(ctx, newWriter(send), level)
		}
		// Without this, a leader lets go after a while.
		_ = c.each(context.WithoutCancel(ctx), c.at(wire.Cut_DROP))
		if frozen || try == cutTries || !pace.Pause(ctx, tryPause) {
			return err
		}
	}
}

func (c *cut) call(group int, step wire.Cut_Step) *wire.Call {
	return &wire.Call{Group: c.groups[group], Kind: &wire.Call_Cut{Cut: &wire.Cut{Id: c.id, Step: step}}}
}

func (c *cut) each(ctx context.Context, do func(ctx context.Context, group int) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var calls errgroup.Group
	for group := range c.groups {
		calls.Go(func() error { return do(ctx, group) })
	}
	return calls.Wait()
}

func (c *cut) at(step wire.Cut_Step) func(context.Context, int) error {
	return func(ctx context.Context, group int) error {
		if _, err := c.router.CallNode(ctx, c.holders[group], c.call(group, step)); err != nil {
			return fmt.Errorf("%s did not hold still: %w", c.groups[group], err)
		}
		return nil
	}
}

// take freezes the groups that the cluster has at that moment, and returns a level that none of their states is above.
func (c *cut) take(ctx context.Context, clusterConfig *wire.ClusterConfig) (level uint32, _ error) {
	before, err := c.roster(ctx)
	if err != nil {
		return 0, err
	}
	c.config = withLayout(clusterConfig, before.GetLayout())
	c.groups, c.level = Groups(c.config), roster.Level(before)
	c.holders = make([]string, len(c.groups))
	if err := c.freeze(ctx); err != nil {
		return 0, err
	}
	after, err := c.roster(ctx)
	if err == nil && !slices.Equal(c.groups, Groups(withLayout(clusterConfig, after.GetLayout()))) || roster.Layout(before).GetFounded() != roster.Layout(after).GetFounded() {
		err = cmp.Or(err, errors.New("a resize has added or removed groups meanwhile"))
	}
	if err == nil && roster.Level(after) != c.level {
		err = errors.New("the cluster has been upgraded meanwhile")
	}
	return c.level, err
}

func (c *cut) roster(ctx context.Context) (*wire.Roster, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return membership.Latest(ctx, c.router)
}

// withLayout is what a restore starts from. The layout may be nil, and may be behind that of the coordinator's state.
func withLayout(clusterConfig *wire.ClusterConfig, l *wire.Layout) *wire.ClusterConfig {
	if l == nil {
		return clusterConfig
	}
	config := proto.CloneOf(clusterConfig)
	config.Plan.Layout, config.Plan.Shards = l, nil
	for _, shard := range l.GetShards() {
		config.Plan.Shards = append(config.Plan.Shards, &wire.Placement{Group: shard.GetGroup()})
	}
	return config
}

// stages reports whether a group may have staged attempts. A backup has none: a restore would
// commit one whose shards had all prepared, even if its driver went on to abort it.
func (c *cut) stages(group int) bool {
	_, decides := layout.DeciderNumber(c.groups[group])
	return decides && c.level >= fsm.Level2
}

func (c *cut) freeze(ctx context.Context) error {
	// No group is held back for one that has no leader.
	err := c.each(ctx, func(ctx context.Context, group int) error {
		_, _, err := c.router.Survey(ctx, c.groups[group])
		if err == nil && c.stages(group) {
			_, err = c.router.Call(ctx, c.call(group, wire.Cut_SETTLE))
		}
		return err
	})
	if err != nil {
		return err
	}
	err = c.each(ctx, func(ctx context.Context, group int) (err error) {
		if _, c.holders[group], err = c.router.CallLeader(ctx, c.call(group, wire.Cut_FREEZE)); err == nil && c.stages(group) {
			err = c.at(wire.Cut_SETTLE)(ctx, group) // the seal shows that this was so of the frozen state
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.each(ctx, c.at(wire.Cut_SEAL))
}

func (c *cut) stream(ctx context.Context, w *writer, level uint32) error {
	if err := w.begin(level, &wire.BackupHeader{ClusterConfig: c.config, Taken: time.Now().Unix()}); err != nil {
		return err
	}
	for group, name := range c.groups {
		for more := true; more; {
			piece, err := c.read(ctx, group)
			if err != nil {
				return fmt.Errorf("reading %s from %s: %w", name, c.holders[group], err)
			}
			if err := w.piece(name, piece); err != nil {
				return err
			}
			more = len(piece) > 0
		}
	}
	return w.end()
}

func (c *cut) read(ctx context.Context, group int) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	result, err := c.router.CallNode(ctx, c.holders[group], c.call(group, wire.Cut_READ))
	return result.GetPiece(), err
}
