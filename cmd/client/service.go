package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func (a *app) service() *cobra.Command {
	return family(&cobra.Command{Use: "service", Short: "Say which hosts sagas, TCC and relays may call, with no restart"}, &cobra.Command{
		Use:     "allow HOST[:PORT]",
		Short:   "Allow calls to a host, or with *.DOMAIN to all under a domain",
		Example: "  decree service allow stock.internal:8080\n  decree service allow '*.example.internal'",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			return a.services(c.AllowService(ctx, args[0]))
		}),
	}, &cobra.Command{
		Use:     "list",
		Short:   "List the hosts in the log, and in the flags of the node that answers",
		Example: "  decree service list",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.services(c.Services(ctx))
		}),
	}, &cobra.Command{
		Use:   "deny HOST[:PORT]",
		Short: "Stop calls to a host, whatever has allowed them",
		Long: `Stop calls to a host, also if a flag, a wildcard or the loopback default allows it.
Sagas and relays that need it keep trying, as if it were down. "allow" lifts this.`,
		Example: "  decree service deny stock.internal:8080",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			return a.services(c.DenyService(ctx, args[0]))
		}),
	})
}

func (p *printer) services(list *api.ServiceList, err error) error {
	return p.reply(list, err, func() {
		if len(list.GetServices()) == 0 {
			p.printf("The nodes may call no host; allow one with decree service allow HOST[:PORT].\n")
			return
		}
		rows := [][]string{{"HOST", "CALLS", "SOURCE"}}
		for _, each := range list.GetServices() {
			calls := "allowed"
			if each.GetDenied() {
				calls = "denied"
			}
			rows = append(rows, []string{each.GetHost(), calls, each.GetSource().String()})
		}
		p.table(rows)
	})
}
