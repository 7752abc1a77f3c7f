package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/outbox"
	"github.com/decree/decree/internal/outbox/eventtable"
)

func (a *app) outbox() *cobra.Command {
	remove := a.chore(&cobra.Command{Use: "remove NAME", Short: "Stop a relay; what it has not delivered stays in the outbox", Example: "  decree outbox remove orders"},
		func(ctx context.Context, c *client.Client, args []string) error { return c.RemoveRelay(ctx, args[0]) }, "removed")
	return family(&cobra.Command{Use: "outbox", Short: "Relay events from an outbox to a webhook, NATS JetStream or Kafka"},
		a.outboxDDL(), a.outboxAdd(), a.outboxList(), remove, a.outboxRetry(), a.outboxDeadLetter())
}

var outboxes = map[string]outbox.Outbox{"postgres": outbox.Postgres, "postgresql": outbox.Postgres, "mysql": outbox.MySQL, "mariadb": outbox.MySQL}

func (a *app) outboxDDL() *cobra.Command {
	command := &cobra.Command{Use: "ddl postgres|mysql", Short: "Print the statements that create an outbox table",
		Example: "  decree outbox ddl postgres | psql shop", Args: arguments(1, 1)}
	table := command.Flags().String("table", eventtable.DefaultName, "the table, as `[SCHEMA.]NAME`")
	command.RunE = func(_ *cobra.Command, args []string) error {
		kind, known := outboxes[strings.ToLower(args[0])]
		if !known {
			return fmt.Errorf("%.40q is neither postgres nor mysql", args[0])
		}
		named, err := kind.Named(*table)
		if err == nil {
			a.object(map[string][]string{"statements": named.DDL()}, func() { a.printf("%s;\n", strings.Join(named.DDL(), ";\n")) })
		}
		return err
	}
	return command
}

func (a *app) outboxAdd() *cobra.Command {
	var request api.AddRelayRequest
	var shards bool
	command := a.chore(&cobra.Command{
		Use:   "add NAME (--resource RESOURCE | --shards) --sink URL",
		Short: "Check an outbox and a sink, and have the cluster relay the events",
		Example: `  decree outbox add orders --resource orders --sink nats://localhost:4222
  decree outbox add billing --resource billing --table events --sink kafka://k1:9092,k2:9092
  decree outbox add ledger --shards --sink http://localhost:9000/events`,
	}, func(ctx context.Context, c *client.Client, args []string) error {
		request.Name = args[0]
		err := c.AddRelay(ctx, &request)
		if errors.Is(err, client.ErrWrongState) {
			return adviceError{err}
		}
		return err
	}, "added")
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 || request.GetSink() == "" || shards == (request.GetResource() != "") {
			return expected(command)
		}
		return nil
	}
	flags := command.Flags()
	flags.StringVar(&request.Resource, "resource", "", "the `RESOURCE` that has the table, as in decree resource list")
	flags.StringVar(&request.Table, "table", "", "the table, as `[SCHEMA.]NAME` (default outbox)")
	flags.BoolVar(&shards, "shards", false, "relay what transactions on the shards emit")
	flags.StringVar(&request.Sink, "sink", "", "an http, https, nats or kafka `URL`; a broker's password goes in by ?password_file=PATH")
	flags.StringVar(&request.Topic, "topic", "", "the `TOPIC`, which may hold {aggregatetype} and {type} (default outbox.event.{aggregatetype})")
	flags.BoolVar(&request.Force, "force", false, "add it without a look at the table and the sink")
	return command
}

func (a *app) outboxList() *cobra.Command {
	return &cobra.Command{Use: "list", Short: "List the relays, with their backlogs and failing events",
		Example: "  decree outbox list", Args: arguments(0, 0),
		RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
			list, err := c.Relays(ctx)
			return a.reply(list, err, func() { a.relays(list) })
		})}
}

func (p *printer) relays(list *api.ListRelaysResponse) {
	tenths := func(ms uint32) string { return age(ms).Round(100 * time.Millisecond).String() }
	rows := [][]string{{"NAME", "OUTBOX", "SINK", "NODE", "BACKLOG", "OLDEST", "FAILING", "ERROR"}}
	failing := [][]string{{"RELAY", "EVENT", "AGGREGATE", "TYPE", "TRIES", "FOR", "ERROR"}}
	for _, relay := range list.GetRelays() {
		rows = append(rows, []string{relay.GetName(), cmp.Or(strings.Trim(relay.GetResource()+":"+relay.GetTable(), ":"), "shards"), relay.GetSink(), relay.GetNode(),
			fmt.Sprint(relay.GetBacklog()), tenths(relay.GetOldestMs()), fmt.Sprint(relay.GetFailingCount()), orDash(relay.GetError())})
		for _, event := range relay.GetFailing() {
			failing = append(failing, []string{relay.GetName(), orDash(event.GetId()), orDash(event.GetAggregateid()), orDash(event.GetType()),
				fmt.Sprint(event.GetTries()), tenths(event.GetFailingMs()), event.GetError()})
		}
	}
	if events := list.GetUnrelayed(); events != nil {
		rows = append(rows, []string{api.NoRelay, "shards", "-", "-", fmt.Sprint(events.GetBacklog()), tenths(events.GetOldestMs()), "0",
			"no relay drains these events; see decree outbox add --shards"})
	}
	if p.table(rows); len(failing) > 1 {
		p.printf("\n")
		p.table(failing)
	}
}

func (a *app) outboxRetry() *cobra.Command {
	return &cobra.Command{Use: "retry NAME [EVENT]", Short: "Retry a failing event now, or all of them",
		Example: "  decree outbox retry orders", Args: arguments(1, 2),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			count, err := c.RetryEvents(ctx, args[0], append(args, "")[1])
			return a.reply(&api.RetryEventsResponse{Retried: uint32(count)}, err, func() { a.printf("retrying %d\n", count) })
		})}
}

func (a *app) outboxDeadLetter() *cobra.Command {
	return &cobra.Command{Use: "dead-letter NAME EVENT", Short: "Move a failing event to the dead letters, so that its aggregate goes on",
		Example: "  decree outbox dead-letter orders 5c1e0b7a-93d2-4f68-a1b0-7c3e2540be40", Args: arguments(2, 2),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			place, err := c.DeadLetterEvent(ctx, args[0], args[1])
			return a.reply(&api.DeadLetterEventResponse{Place: place}, err, func() { a.printf("moved %s to %s\n", show(args[1]), place) })
		})}
}
