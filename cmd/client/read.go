package main

import (
	"context"
	"iter"
	"math"

	"github.com/spf13/cobra"

	"github.com/decree/decree/client"
)

func atFlag(command *cobra.Command) *nameValue {
	var at nameValue
	command.Flags().Var(&at, "at", "read the snapshot with this `TIMESTAMP`, from decree snapshot or from a commit's --json")
	return &at
}

func (a *app) get() *cobra.Command {
	command := &cobra.Command{
		Use:   "get KEY...",
		Short: "Read keys, all at one moment",
		Long: `Read keys, all at one moment. One key prints its bare value. Several print a line
each, with a tab between key and value. A missing key is noted on standard error.`,
		Example: "  decree get alice bob\n  decree get --at \"$at\" alice",
		Args:    arguments(1, math.MaxInt),
	}
	at := atFlag(command)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, keys []string) (err error) {
		var gets []client.Op
		for _, key := range keys {
			gets = append(gets, client.Get(key))
		}
		var result client.Result
		if *at == "" {
			result, err = c.Do(ctx, gets...)
		} else {
			result, err = c.DoAt(ctx, string(*at), gets...)
		}
		if len(keys) == 1 {
			return a.result(result, err, a.bareValue)
		}
		return a.result(result, err, a.reads)
	})
	return command
}

func (a *app) scan() *cobra.Command {
	command := &cobra.Command{
		Use:     "scan PREFIX",
		Short:   "Read the keys with a prefix, in byte order",
		Long:    "Read the keys with a prefix, in byte order. However many they are, they come from one\nsnapshot, and no writer waits for them.",
		Example: "  decree scan acct/\n  decree scan --at \"$at\" ''",
		Args:    arguments(1, 1),
	}
	at := atFlag(command)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		if *at == "" {
			return a.printPages(c.Scan(ctx, args[0]))
		}
		return c.ViewAt(ctx, string(*at), func(v *client.View) error { return a.printPages(v.Scan(args[0])) })
	})
	return command
}

func (a *app) printPages(pages iter.Seq2[client.Result, error]) error {
	var all client.Result
	for page, err := range pages {
		if err != nil {
			return a.result(page, err, a.reads)
		}
		if a.json {
			page.Reads = append(all.Reads, page.Reads...)
			// The first page's version vouches for them all.
			page.Pages = append(all.Pages, page.Pages...)[:1]
			page.Pages[0].Next, all = "", page
		} else {
			a.reads(page)
		}
	}
	return a.result(all, nil, a.reads)
}

func (a *app) snapshot() *cobra.Command {
	command := &cobra.Command{
		Use:   "snapshot",
		Short: "Take a snapshot of the shards, and print its timestamp",
		Long: `Take a snapshot of the shards, and print its timestamp, for --at. It has every transaction
that was acknowledged before, and can be read for the snapshot-retention of decree config.`,
		Example: "  at=$(decree snapshot)\n  decree scan --at \"$at\" acct/",
		Args:    cobra.NoArgs,
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			at, err := c.TakeSnapshot(ctx)
			if err == nil {
				a.object(map[string]string{"at": at}, func() { a.printf("%s\n", at) })
			}
			return err
		}),
	}
	command.AddCommand(&cobra.Command{
		Use:     "keep TIMESTAMP",
		Short:   "Start a snapshot's retention again",
		Long:    "Start a snapshot's retention again. All calls together add 24 hours at most.",
		Example: "  decree snapshot keep \"$at\"",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			life, err := c.KeepSnapshot(ctx, args[0])
			if err == nil {
				a.object(map[string]any{"at": args[0], "life_ms": life.Milliseconds()}, func() { a.printf("kept for %v\n", life) })
			}
			return err
		}),
	})
	return command
}
