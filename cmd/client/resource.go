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
	"github.com/decree/decree/internal/sql/dburl"
)

const noResources = "The cluster has no SQL resources; add one with decree resource add NAME=URL.\n"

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
		p.printf(noResources)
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
		Long: `Free a resource's name for another database, or for none, and drop its logged URL. Stop the
applications that use it first. It is refused while a transaction may need the old database.
A node that has the name in --resource binds it again, to wherever its URL leads.`,
		Example: "  decree resource forget orders",
	}, func(ctx context.Context, c *client.Client, args []string) error {
		return c.ForgetResource(ctx, args[0], force)
	}, "forgotten")
	command.Flags().BoolVar(&force, "force", false, "go ahead though no node reaches the old database; a branch that is prepared there stays so")
	return family(&cobra.Command{Use: "resource", Short: "Deal with the SQL databases that the cluster knows"},
		a.resourceURL(&cobra.Command{
			Use:   "add NAME=URL",
			Short: "Give the nodes a database, with no restart",
			Long: `Give the nodes a database, with no restart. Each node that is up tries the URL first.
The URL goes into the log, so it holds no password: put that into a file in each
node's --secrets-dir, and give the file's name as password_file.`,
			Example: "  decree resource add 'orders=postgres://decree@db1/shop?password_file=orders'",
		}, (*client.Client).AddResource),
		&cobra.Command{
			Use:     "list",
			Short:   "List the resources, with their URLs and where those come from",
			Example: "  decree resource list",
			Args:    arguments(0, 0),
			RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
				list, err := c.Resources(ctx)
				return a.reply(list, err, func() { a.resourceList(list) })
			}),
		},
		a.resourceURL(&cobra.Command{
			Use:   "set NAME=URL",
			Short: "Change a resource's URL",
			Long: `Change a resource's URL, also if the nodes have it in --resource. The URL is as for add,
and must lead to the same database. For another database, forget the name and add it again.`,
			Example: "  decree resource set 'orders=postgres://decree@db1,db2/shop?password_file=orders'",
		}, (*client.Client).SetResource),
		command)
}

func (a *app) resourceURL(command *cobra.Command, log func(c *client.Client, ctx context.Context, name, url string, force bool) (*api.ResourceList, error)) *cobra.Command {
	force := command.Flags().Bool("force", false, "log the URL though a node cannot use it")
	command.Args = arguments(1, 1)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		name, url, err := dburl.Split(args[0])
		if err != nil {
			return usageError{err}
		}
		list, err := log(c, ctx, name, url, *force)
		return a.reply(list, err, func() { a.resourceList(list) })
	})
	return command
}

func (p *printer) resourceList(list *api.ResourceList) {
	if len(list.GetResources()) == 0 {
		p.printf(noResources)
		return
	}
	rows := [][]string{{"RESOURCE", "SOURCE", "URL", "BOUND TO"}}
	for _, each := range list.GetResources() {
		rows = append(rows, []string{each.GetName(), each.GetSource().String(), orDash(each.GetUrl()), show(orDash(each.GetIdentity()))})
	}
	p.table(rows)
}

func (a *app) chore(command *cobra.Command, do action, done string) *cobra.Command {
	command.Args = arguments(1, 1)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		err := do(ctx, c, args)
		return a.reply(&emptypb.Empty{}, err, func() { a.printf("%s %s\n", done, args[0]) })
	})
	return command
}
