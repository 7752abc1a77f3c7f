package barrier

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/decree/decree/api"
)

// inboxPrefix keeps an inbox's rows apart from those of branches.
const inboxPrefix = "inbox:"

// Inbox makes the redelivery of an event harmless. Its rows are in the barrier's
// table, where [Barrier.Prune] ends them. It is safe for concurrent use.
type Inbox struct {
	barrier  *Barrier
	consumer string
}

// Inbox returns the inbox of a consumer. Each consumer in a database gets each event once.
func (b *Barrier) Inbox(consumer string) Inbox { return Inbox{b, consumer} }

// EventHandler does an event's work in tx, which it must not end. It may run again after a deadlock.
type EventHandler func(ctx context.Context, tx *sql.Tx, event *api.Event) error

// Do runs a handler and records the event's id in one transaction, unless the id
// is on record. After nil, acknowledge the event; after an error, have it delivered
// again. If the handler returns [ErrRefused], its writes roll back and the event counts as handled.
func (in Inbox) Do(ctx context.Context, event *api.Event, handle EventHandler) error {
	if id := event.GetId(); id == "" || len(id) > api.MaxEventIDBytes {
		return fmt.Errorf("an event needs an id of 1 to %d bytes", api.MaxEventIDBytes)
	}
	if most := maxIDBytes - len(inboxPrefix); len(in.consumer) > most {
		return fmt.Errorf("the consumer's name has %d bytes; the limit is %d", len(in.consumer), most)
	}
	_, err := in.barrier.Do(ctx, Call{GID: event.GetId(), Branch: inboxPrefix + in.consumer, Op: api.OpAction},
		func(ctx context.Context, tx *sql.Tx, _ Call) ([]byte, error) { return nil, handle(ctx, tx, event) })
	if errors.Is(err, ErrRefused) {
		return nil
	}
	return err
}

// Handle is a webhook for a relay, with Do behind it.
func (in Inbox) Handle(handle EventHandler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		payload, bodyErr := io.ReadAll(http.MaxBytesReader(w, r.Body, api.MaxValueBytes))
		event, err := api.CloudEventHeaders.Read(r.Header.Get, payload)
		if err = errors.Join(bodyErr, err); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		Reply(w, nil, in.Do(r.Context(), event, handle))
	})
}
