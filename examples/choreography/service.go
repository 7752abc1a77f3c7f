// Package choreography is the shop with no orchestrator. Orders, stock and
// payments each keep their data in PostgreSQL, and react to each other's events
// on NATS JetStream.
//
// A reaction is one local transaction: the inbox's record, the work, and the
// next event in the outbox. So each happens once, whatever fails or is repeated.
package choreography

import (
	"context"
	"database/sql"
	"encoding/json"
	"log/slog"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client/barrier"
	"github.com/decree/decree/client/outbox"
)

// Order is the payload of every event.
type Order struct {
	ID      string `json:"id"`
	Books   uint32 `json:"books"`
	Account string `json:"account"`
	Amount  uint32 `json:"amount"`
}

// Service is a schema with its first rows, and its reactions by the type of event.
type Service struct {
	Name      string
	schema    []string
	reactions map[string]reaction
}

// reaction does a service's work, and returns the type of the event that tells of it.
type reaction func(context.Context, *sql.Tx, Order) (string, error)

// emit has the order as the aggregate, so that a service's events about it stay in order.
func (s Service) emit(ctx context.Context, tx *sql.Tx, kind string, order Order) error {
	payload, err := json.Marshal(order)
	if err != nil {
		return err
	}
	return outbox.Postgres.Emit(ctx, tx, &api.Event{Aggregatetype: s.Name, Aggregateid: order.ID, Type: kind, Payload: string(payload)})
}

// Start creates what the database lacks, and reacts to a stream's events until it is stopped.
func (s Service) Start(ctx context.Context, db *sql.DB, stream jetstream.Stream) (jetstream.ConsumeContext, error) {
	for _, statement := range slices.Concat(s.schema, outbox.Postgres.DDL()) {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return nil, err
		}
	}
	b := barrier.Postgres(db)
	if err := b.CreateTable(ctx); err != nil {
		return nil, err
	}
	// One at a time, or an event that is delivered again would be overtaken.
	consumer, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: s.Name, MaxAckPending: 1})
	if err != nil {
		return nil, err
	}
	return consumer.Consume(func(message jetstream.Msg) {
		event, err := api.BrokerHeaders.Read(message.Headers().Get, message.Data())
		if err == nil && s.reactions[event.GetType()] != nil {
			err = b.Inbox(s.Name).Do(ctx, event, s.react)
		}
		if err != nil {
			slog.Warn("an event will come again", "service", s.Name, "error", err)
			_ = message.NakWithDelay(time.Second) // if either answer is lost, the event comes again
			return
		}
		_ = message.Ack()
	})
}

func (s Service) react(ctx context.Context, tx *sql.Tx, event *api.Event) error {
	var order Order
	if err := json.Unmarshal([]byte(event.GetPayload()), &order); err != nil {
		return barrier.Refuse(err.Error())
	}
	next, err := s.reactions[event.GetType()](ctx, tx, order)
	if err != nil {
		return err
	}
	return s.emit(ctx, tx, next, order)
}
