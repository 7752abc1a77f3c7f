package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func (a *app) config() *cobra.Command {
	return family(&cobra.Command{Use: "config", Short: "Show and change the cluster's settings, with no restart"}, &cobra.Command{
		Use:     "get [KEY]",
		Short:   "Show the settings, or the value of one",
		Example: "  decree config get\n  decree config get quota",
		Args:    arguments(0, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			config, err := c.Config(ctx)
			if err != nil || len(args) == 0 {
				return a.reply(config, err, func() { a.settings(config) })
			}
			at := slices.IndexFunc(config.GetSettings(), func(each *api.Setting) bool { return each.GetKey() == args[0] })
			if at < 0 {
				return usageError{fmt.Errorf("there is no setting %q; decree config get lists them", args[0])}
			}
			return a.reply(config.GetSettings()[at], nil, func() { a.printf("%s\n", config.GetSettings()[at].GetValue()) })
		}),
	}, &cobra.Command{
		Use:   "set KEY VALUE",
		Short: "Change a setting",
		Long: `Change a setting. A new name-retention also holds for the idempotency keys on record, so
a shorter one forgets the older of them at once, and their requests could apply again.`,
		Example: "  decree config set quota 20GiB\n  decree config set quota none\n  decree config set name-retention 30d",
		Args:    arguments(2, 2),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			config, err := c.SetConfig(ctx, args[0], args[1])
			return a.reply(config, err, func() { a.settings(config) })
		}),
	})
}

func (p *printer) settings(config *api.Config) {
	rows := [][]string{{"KEY", "VALUE", "MEANING"}}
	for _, each := range config.GetSettings() {
		rows = append(rows, []string{each.GetKey(), each.GetValue(), each.GetMeaning()})
	}
	p.table(rows)
	for _, warning := range config.GetWarnings() {
		p.printf("warning: %s\n", warning)
	}
}
