package main

import (
	"context"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func (a *app) locate() *cobra.Command {
	return &cobra.Command{
		Use:     "locate KEY",
		Short:   "Tell which shard holds a key",
		Long:    "Tell which shard holds a key. Keys with the same {tag} lie on one shard.",
		Example: "  decree locate alice\n  decree locate 'cart/{alice}'",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			location, err := c.Locate(ctx, args[0])
			if err != nil {
				return err
			}
			a.message(location, func() {
				a.printf("%s (slot %d, on %s)\n", location.GetShard(), location.GetSlot(), strings.Join(location.GetNodes(), ", "))
			})
			return nil
		}),
	}
}

func (a *app) txns() *cobra.Command {
	return &cobra.Command{
		Use:     "txns",
		Short:   "List the transactions that are open or hold locks",
		Example: "  decree txns",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.Transactions(ctx)
			if err != nil {
				return err
			}
			a.message(list, func() {
				rows := [][]string{{"ID", "NAME", "STATE", "AGE", "IN DOUBT"}}
				for _, t := range list.GetTransactions() {
					rows = append(rows, []string{t.GetId(), orDash(t.GetName()), t.GetState(),
						(time.Duration(t.GetAgeMs()) * time.Millisecond).String(), orDash(strings.Join(t.GetInDoubt(), ","))})
				}
				a.table(rows)
			})
			if missing := list.GetUnreachable(); len(missing) > 0 {
				return fmt.Errorf("the list is incomplete: no answer from %s", strings.Join(missing, ", "))
			}
			return nil
		}),
	}
}

func (a *app) status() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show each group's leader and replicas",
		Long:    "Show each group's leader and replicas. The exit status is 0 only if every group has a leader.",
		Example: "  decree status",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			status, err := c.Status(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"GROUP", "LEADER", "REPLICAS", "USED"}}
			var leaderless []string
			for _, group := range status.GetGroups() {
				used := humanize.IBytes(uint64(group.GetUsedBytes())) + " of " + humanize.IBytes(uint64(group.GetQuotaBytes()))
				if group.GetLeader() == "" {
					leaderless, used = append(leaderless, group.GetName()), "-"
				}
				rows = append(rows, []string{group.GetName(), orDash(group.GetLeader()), replicas(group), used})
			}
			a.message(status, func() {
				a.table(rows)
				a.printf("in doubt: %d\n", status.GetInDoubt())
			})
			if len(leaderless) > 0 {
				return fmt.Errorf("no leader for %s", strings.Join(leaderless, ", "))
			}
			return nil
		}),
	}
}

// ordinaryLag is the entries that a healthy follower may not have heard to be committed.
const ordinaryLag = 16

func replicas(group *api.Group) string {
	var words []string
	for _, replica := range group.GetReplicas() {
		switch word := replica.GetNode(); {
		case !replica.GetReachable():
			words = append(words, word+" (down)")
		case replica.GetLag() > ordinaryLag:
			words = append(words, fmt.Sprintf("%s (%d behind)", word, replica.GetLag()))
		default:
			words = append(words, word)
		}
	}
	return strings.Join(words, ", ")
}

func (p *printer) table(rows [][]string) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	p.note(columns.Flush())
	p.printf("%s", text.String())
}

func orDash(text string) string {
	if text == "" {
		return "-"
	}
	return text
}
