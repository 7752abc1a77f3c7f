package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/pace"
)

func (a *app) shard() *cobra.Command {
	return family(&cobra.Command{Use: "shard", Short: "List the shards, and change their number"}, a.shardList(), a.shardResize())
}

func (a *app) shardList() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "Show the shards and the deciding groups, and how far a resize has got",
		Example: "  decree shard list",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.Shards(ctx)
			return a.reply(list, err, func() { a.shards(list) })
		}),
	}
}

func (a *app) shardResize() *cobra.Command {
	return &cobra.Command{
		Use:   "resize N",
		Short: "Add or remove shards while the cluster serves, and wait until their slots have moved",
		Long: `Add or remove shards while the cluster serves, and wait until their slots have moved.
A resize goes on by itself once it is logged, and is safe to ask for again.
Ctrl-C, or a --timeout that you give, ends only the wait.`,
		Example: "  decree shard resize 8",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			wanted, err := strconv.ParseUint(args[0], 10, 32)
			if err != nil || wanted < 1 || wanted > layout.MaxShards {
				return usageError{fmt.Errorf("the number of shards is %.40q; it must be from 1 to %d", args[0], layout.MaxShards)}
			}
			list, err := c.Resize(ctx, uint32(wanted))
			if err != nil {
				return err
			}
			list, err = a.awaitResize(ctx, c, list)
			if err == nil && list.GetWanted() != uint32(wanted) {
				err = fmt.Errorf("somebody has asked for %d shards meanwhile, and the cluster has that many", list.GetWanted())
			}
			return a.reply(list, err, func() { a.shards(list) })
		}),
	}
}

func (a *app) awaitResize(ctx context.Context, c *client.Client, list *api.Shards) (*api.Shards, error) {
	const longMove = 5 * time.Second
	last, since := "", time.Now()
	for began, said := time.Now(), (time.Time{}); list.GetMoving() != ""; {
		if progress(list) != last {
			last, since = progress(list), time.Now()
		}
		if a.hurried && time.Since(began) > a.timeout {
			return nil, fmt.Errorf("%w: the resize is at %d%% after %v, and goes on by itself; see decree shard list", client.ErrUnknown, list.GetPercent(), a.timeout)
		}
		if time.Since(said) > time.Second {
			said = time.Now()
			if time.Since(since) > longMove {
				fmt.Fprintln(a.errs, last+"; if that is not much data, decree txns shows the transactions that it may wait for")
			} else {
				fmt.Fprintln(a.errs, last)
			}
		}
		if !pace.Pause(ctx, memberPoll) {
			return nil, fmt.Errorf("%w: interrupted; the resize goes on by itself, so see decree shard list", client.ErrUnknown)
		}
		switch next, err := c.Shards(ctx); {
		case err == nil && !next.GetStale():
			list = next
		case err != nil && !errors.Is(err, client.ErrUnavailable) && ctx.Err() == nil:
			return nil, err
		}
	}
	return list, nil
}

func progress(list *api.Shards) string {
	return fmt.Sprintf("%d%% done; moving the %s", list.GetPercent(), list.GetMoving())
}

func (p *printer) shards(list *api.Shards) {
	rows := [][]string{{"GROUP", "SLOTS", "USED", "LEADER", "NODES"}}
	for _, g := range append(list.GetShards(), list.GetDeciders()...) {
		used := "-"
		if g.GetLeader() != "" {
			used = humanize.IBytes(uint64(g.GetUsedBytes()))
		}
		rows = append(rows, []string{g.GetName(), fmt.Sprint(g.GetSlots()), used, orDash(g.GetLeader()), strings.Join(g.GetNodes(), ",")})
	}
	if p.table(rows); list.GetStale() {
		p.printf("The coordinator did not answer, so this is what the node last heard.\n")
	} else if list.GetMoving() != "" {
		p.printf("Heading for %d shards: %s\n", list.GetWanted(), progress(list))
	}
}
