package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/pace"
)

const memberPoll = 100 * time.Millisecond

func (a *app) member() *cobra.Command {
	return family(&cobra.Command{
		Use:   "member",
		Short: "List, add, remove and replace the cluster's nodes",
		Long: `List, add, remove and replace the cluster's nodes, while it serves.

A change goes on by itself once it is logged, and is safe to ask for again.
To move a node, start it with its new address in its own entry of --peers.`,
	}, a.memberList(), a.memberAdd(), a.memberRemove(), a.memberReplace())
}

func (a *app) memberList() *cobra.Command {
	var wait bool
	command := &cobra.Command{
		Use:     "list",
		Short:   "Show the nodes, and the groups that each holds",
		Example: "  decree member list\n  decree member list --wait",
		Args:    arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := a.awaitMembers(ctx, c, wait, func(list *api.Members) []string {
				awaited := slices.Clone(list.GetMoving())
				for _, m := range list.GetMembers() {
					if m.GetState() != api.Member_active || !m.GetReachable() || m.GetLag() > ordinaryLag || m.GetAddress() == "" {
						awaited = append(awaited, m.GetName())
					}
				}
				if list.GetStale() {
					awaited = append(awaited, "a majority")
				}
				return awaited
			})
			return a.reply(list, err, func() { a.members(list) })
		}),
	}
	command.Flags().BoolVar(&wait, "wait", false, "wait, with no limit unless --timeout is given, until every member is up, caught up and active and no group is moving")
	return command
}

// awaitMembers returns the first list or, if it is to wait, the first for which nothing is awaited.
func (a *app) awaitMembers(ctx context.Context, c *client.Client, wait bool, awaited func(*api.Members) []string) (*api.Members, error) {
	for began, said := time.Now(), time.Now(); ; {
		list, err := c.Members(ctx)
		what := strings.Join(awaited(list), ", ")
		if errors.Is(err, client.ErrUnavailable) {
			what = "a node to answer: " + err.Error()
		}
		if !wait || what == "" {
			return list, err
		}
		if a.hurried && time.Since(began) > a.timeout {
			return nil, fmt.Errorf("still waiting for %s after %v", what, a.timeout)
		}
		if time.Since(said) > 2*time.Second {
			said = time.Now()
			fmt.Fprintln(a.errs, "waiting for", what)
		}
		if !pace.Pause(ctx, memberPoll) {
			return nil, errors.New("interrupted; a change goes on by itself, so see decree member list")
		}
	}
}

func (p *printer) members(list *api.Members) {
	rows, coordinators := [][]string{{"NODE", "ADDRESS", "STATE", "VERSION", "GROUPS"}}, 0
	for _, m := range list.GetMembers() {
		state := m.GetState().String()
		if !m.GetReachable() && m.GetState() != api.Member_invited {
			state += " (down)"
		} else if m.GetLag() > ordinaryLag {
			state += fmt.Sprintf(" (%d behind)", m.GetLag())
		}
		if slices.Contains(m.GetGroups(), "coordinator") {
			coordinators++
		}
		rows = append(rows, []string{m.GetName(), orDash(m.GetAddress()), state, orDash(m.GetVersion()), orDash(strings.Join(m.GetGroups(), ","))})
	}
	p.table(rows)
	if len(list.GetAwaited()) > 0 {
		p.printf("feature level %d; the next waits until these run a newer version: %s\n", list.GetLevel(), strings.Join(list.GetAwaited(), ", "))
	}
	switch {
	case list.GetStale():
		p.printf("The coordinator did not answer, so this is what the node last heard.\n")
	case len(list.GetMoving()) > 0:
		p.printf("moving: %s\n", strings.Join(list.GetMoving(), ", "))
	case coordinators%2 == 0:
		p.printf("The coordinator's %d replicas survive no more failures than %d would.\n", coordinators, coordinators-1)
	}
}

func (a *app) memberAdd() *cobra.Command {
	var kind string
	command := &cobra.Command{
		Use:     "add NAME=HOST:PORT",
		Short:   "Invite a node, by its peer address; then start it",
		Example: "  decree member add n4=10.0.0.4:7402",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			name, address, found := strings.Cut(args[0], "=")
			duty, known := api.AddMemberRequest_Duty_value[strings.ToLower(kind)]
			if !found {
				return usageError{errors.New("expected decree member add NAME=HOST:PORT")}
			}
			if !known {
				return usageError{errors.New("--duty is coordinator, shards or both")}
			}
			list, err := c.AddMember(ctx, name, address, api.AddMemberRequest_Duty(duty))
			return a.reply(list, err, func() { a.invitation(list, name) })
		}),
	}
	command.Flags().StringVar(&kind, "duty", "both", "its `DUTY`, or what it holds replicas of: coordinator, shards or both")
	return command
}

func (a *app) memberReplace() *cobra.Command {
	return &cobra.Command{
		Use:     "replace NAME[=HOST:PORT]",
		Short:   "Give up a node's lost data for good; then start it empty",
		Example: "  decree member replace n2\n  decree member replace n2=10.0.0.7:7402",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			name, address, _ := strings.Cut(args[0], "=")
			list, err := c.ReplaceMember(ctx, name, address)
			return a.reply(list, err, func() { a.invitation(list, name) })
		}),
	}
}

func (p *printer) invitation(list *api.Members, name string) {
	var peers []string
	for _, m := range list.GetMembers() {
		if m.GetName() == name && m.GetState() != api.Member_invited {
			p.printf("%s is a member already. If it has lost its data, run: decree member replace %[1]s\n", name)
			return
		}
		if m.GetAddress() != "" {
			peers = append(peers, m.GetName()+"="+m.GetAddress())
		}
	}
	p.printf("%s is invited. Start it with an empty data directory and\n  --id %[1]s --peers %s\nGive the other nodes the same --peers for their next start. Then run: decree member list --wait\n", name, strings.Join(peers, ","))
}

func (a *app) memberRemove() *cobra.Command {
	return &cobra.Command{
		Use:     "remove NAME",
		Short:   "Move a node's replicas to the others, and wait until it is out",
		Long:    "Move a node's replicas to the others, and wait until it is out. The node then stops by\nitself. Ctrl-C, or a --timeout that you give, ends only the wait.",
		Example: "  decree member remove n4",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			_, err := c.RemoveMember(ctx, args[0])
			if err != nil {
				return err
			}
			holds := func(list *api.Members) (groups []string) {
				for _, m := range list.GetMembers() {
					if m.GetName() == args[0] {
						groups = m.GetGroups()
					}
				}
				return groups
			}
			list, err := a.awaitMembers(ctx, c, true, holds)
			if err != nil {
				return fmt.Errorf("%s is leaving, but the wait for that ended: %w", args[0], err)
			}
			a.message(list, func() { a.printf("%s is out of the cluster.\n", args[0]); a.members(list) })
			return nil
		}),
	}
}
