package main

import (
	"cmp"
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
			return a.reply(location, err, func() {
				a.printf("%s (slot %d, on %s)\n", location.GetShard(), location.GetSlot(), strings.Join(location.GetNodes(), ", "))
			})
		}),
	}
}

func (a *app) txns() *cobra.Command {
	return &cobra.Command{
		Use:     "txns",
		Short:   "List what is open or in doubt, and whom it waits for",
		Example: "  decree txns",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.Transactions(ctx)
			if err != nil {
				return err
			}
			a.message(list, func() {
				rows := [][]string{{"ID", "NAME", "STATE", "AGE", "IN DOUBT", "WAITS FOR"}}
				for _, t := range list.GetTransactions() {
					rows = append(rows, []string{t.GetId(), orDash(t.GetName()), t.GetState(),
						age(t.GetAgeMs()).String(), orDash(strings.Join(t.GetInDoubt(), ",")), strings.Join(t.GetWaitsFor(), ",")})
				}
				a.table(rows)
				a.heuristics(list)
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
				used := humanize.IBytes(uint64(group.GetUsedBytes()))
				if group.GetQuotaBytes() != 0 {
					used += " of " + humanize.IBytes(uint64(group.GetQuotaBytes()))
				}
				if group.GetLeader() == "" {
					leaderless, used = append(leaderless, group.GetName()), "-"
				}
				rows = append(rows, []string{group.GetName(), orDash(group.GetLeader()), replicas(group), used})
			}
			a.message(status, func() {
				a.table(rows)
				a.resources(status.GetResources())
				a.printf("in doubt: %d\n", status.GetInDoubt())
				if status.GetHeuristics() > 0 {
					a.printf("heuristic outcomes: %d; see decree txns\n", status.GetHeuristics())
				}
				for _, warning := range status.GetWarnings() {
					a.printf("warning: %s\n", warning)
				}
			})
			if len(leaderless) > 0 {
				return fmt.Errorf("no leader for %s", strings.Join(leaderless, ", "))
			}
			return nil
		}),
	}
}

func age[Ms uint32 | uint64](ms Ms) time.Duration { return time.Duration(ms) * time.Millisecond }

func (p *printer) resources(resources []*api.ResourceStatus) {
	for _, r := range resources {
		switch label := fmt.Sprintf("resource %s (%s)", r.GetName(), r.GetDatabase()); {
		case !r.GetReachable():
			p.printf("%s: no node can list it; see decree doctor\n", label)
		case r.GetInDoubt() > 0:
			p.printf("%s: %d prepared, the oldest for %s\n", label, r.GetInDoubt(), age(r.GetOldestMs()))
		default:
			p.printf("%s: nothing prepared\n", label)
		}
	}
}

// ordinaryLag is the entries that a healthy follower may not have applied yet.
const ordinaryLag = 32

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

func orDash(text string) string { return cmp.Or(text, "-") }
