package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/examples/choreography"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/local/localnats"
)

// dance is the services of examples/choreography, and a watcher of their events.
type dance struct {
	*stage
	nats      *localnats.Server
	watcher   jetstream.Consumer
	databases shopDatabases
}

func showOutbox(ctx context.Context, s stage) (err error) {
	server, err := localdb.Start(ctx, api.Database_postgres)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	d := &dance{stage: &s, databases: shopDatabases{}}
	if d.nats, err = localnats.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.nats.Close()) }()
	stream, err := d.nats.CreateStream(ctx, 0)
	if err != nil {
		return err
	}
	if d.watcher, err = stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{}); err != nil {
		return err
	}
	var resources []string
	for _, service := range choreography.Services {
		db, err := server.Create(ctx, service.Name)
		if err != nil {
			return err
		}
		defer db.Close()
		running, err := service.Start(ctx, db.DB, stream)
		if err != nil {
			return err
		}
		defer running.Stop()
		d.databases[service.Name], resources = db, append(resources, "--resource", service.Name+"="+db.URL)
	}
	return s.perform(ctx, "decree-node", resources, s.start, d.addRelays,
		d.order(choreography.Order{ID: "order-17", Books: 2, Account: "alice", Amount: 40}, "approved", "PaymentTaken", "OrderApproved"),
		d.order(choreography.Order{ID: "order-18", Books: 3, Account: "alice", Amount: 500}, "rejected", "PaymentRefused", "StockReleased", "OrderRejected"))
}

func (d *dance) addRelays(ctx context.Context) error {
	heading("Three services, each with a database and a relay to JetStream, and no orchestrator")
	for _, service := range choreography.Services {
		if _, err := d.show(ctx, []string{"outbox", "add", service.Name, "--resource", service.Name, "--sink", d.nats.URL}, 0); err != nil {
			return err
		}
	}
	return d.databases.count(ctx, 10, 100)
}

// order locks the accounts until the relays' node is dead, so that the rest of the order needs another.
func (d *dance) order(order choreography.Order, state string, rest ...string) func(context.Context) error {
	return func(ctx context.Context) error {
		heading(fmt.Sprintf("%d books for %d, and the relays' node is killed on the way", order.Books, order.Amount))
		hold, err := d.databases["payments"].BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if _, err = hold.ExecContext(ctx, "LOCK TABLE accounts"); err == nil {
			err = choreography.Place(ctx, d.databases["orders"].DB, order)
		}
		if err == nil {
			err = d.watch(ctx, "OrderPlaced", "StockReserved")
		}
		if err == nil {
			err = d.killRelays(ctx)
		}
		if err = errors.Join(err, hold.Rollback()); err == nil {
			err = d.watch(ctx, rest...)
		}
		if err != nil {
			return err
		}
		_, err = d.show(ctx, []string{"outbox", "list"}, 0)
		return errors.Join(err, d.databases.expect(ctx, order.ID, state), d.Start(ctx))
	}
}

// watch shows the stream's next events, which must be of these types.
func (d *dance) watch(ctx context.Context, types ...string) error {
	for _, want := range types {
		message, err := d.watcher.Next(jetstream.FetchContext(ctx))
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", want, err)
		}
		event, err := api.BrokerHeaders.Read(message.Headers().Get, message.Data())
		if fmt.Printf("  %-22s %s %s\n", message.Subject(), event.GetAggregateid(), event.GetType()); err != nil || event.GetType() != want {
			return errors.Join(err, fmt.Errorf("the event should be %s", want))
		}
	}
	return nil
}

func (d *dance) killRelays(ctx context.Context) error {
	c, err := client.New(client.Config{Endpoints: d.Endpoints()})
	if err != nil {
		return err
	}
	defer c.Close()
	list, err := c.Relays(ctx)
	if err != nil {
		return err
	}
	node := d.Node(list.GetRelays()[0].GetNode())
	fmt.Printf("  (kill -9 %d: %s runs the relays)\n", node.PID(), node.Name)
	localcluster.Kill(node)
	return nil
}
