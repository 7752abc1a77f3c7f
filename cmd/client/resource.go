package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func (a *app) doctor() *cobra.Command {
	return &cobra.Command{
		Use:     "doctor",
		Short:   "Check each SQL resource and relay from each node, and say how to fix it",
		Long:    "Check each SQL resource and relay from each node, and say how to fix it. The exit status is 0 only if all is well.",
		Example: "  decree doctor",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			diagnosis, err := c.Diagnose(ctx)
			if err != nil {
				return err
			}
			a.message(diagnosis, func() { a.findings(diagnosis.GetFindings()) })
			var ailing []string
			for _, finding := range diagnosis.GetFindings() {
				if !finding.GetOk() {
					ailing = append(ailing, subject(finding))
				}
			}
			if len(ailing) > 0 {
				return fmt.Errorf("checks failed for %s", strings.Join(slices.Compact(ailing), ", "))
			}
			return nil
		}),
	}
}

func subject(finding *api.Finding) string {
	if finding.GetRelay() != "" {
		return "relay " + finding.GetRelay()
	}
	return finding.GetResource()
}

// findings prints once what several nodes found.
func (p *printer) findings(findings []*api.Finding) {
	if len(findings) == 0 {
		p.printf("The cluster has no SQL resources; add one with decree-node --resource NAME=URL.\n")
		return
	}
	type line struct {
		resource, check, detail, fix string
		ok                           bool
	}
	var lines []line
	nodes := map[line][]string{}
	for _, f := range findings {
		l := line{subject(f), f.GetCheck(), f.GetDetail(), f.GetMend(), f.GetOk()}
		if nodes[l] == nil {
			lines = append(lines, l)
		}
		nodes[l] = append(nodes[l], f.GetNode())
	}
	rows := [][]string{{"RESOURCE", "NODES", "CHECK", "RESULT"}}
	for _, l := range lines {
		verdict := "FAILED: "
		if l.ok {
			verdict = "ok: "
		}
		rows = append(rows, []string{l.resource, strings.Join(nodes[l], ","), l.check, verdict + show(l.detail)})
		if l.fix != "" {
			rows = append(rows, []string{"", "", "", "  " + show(l.fix)})
		}
	}
	p.table(rows)
}

func (a *app) resource() *cobra.Command {
	var force bool
	command := a.chore(&cobra.Command{
		Use:   "forget NAME",
		Short: "Free a resource's name for another database",
		Long: `Free a resource's name for another database, or for none. Stop the applications
that use it first. It is refused while a transaction may need the old database.
A node that has the name in --resource binds it again, to wherever its URL leads.`,
		Example: "  decree resource forget orders",
	}, func(ctx context.Context, c *client.Client, args []string) error {
		return c.ForgetResource(ctx, args[0], force)
	}, "forgotten")
	command.Flags().BoolVar(&force, "force", false, "go ahead though no node reaches the old database; a branch that is prepared there stays so")
	return family(&cobra.Command{Use: "resource", Short: "Deal with the SQL databases that the cluster knows"}, command)
}

func (a *app) chore(command *cobra.Command, do action, done string) *cobra.Command {
	command.Args = arguments(1, 1)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		err := do(ctx, c, args)
		return a.reply(&emptypb.Empty{}, err, func() { a.printf("%s %s\n", done, args[0]) })
	})
	return command
}
