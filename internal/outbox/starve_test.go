package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/sink"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/wire"
)

// fixedOutbox reads in no time, and removes nothing.
type fixedOutbox struct {
	source.Source
	events []*wire.Pending
	// aggregates numbers the aggregates, and owners has each event's.
	aggregates map[string]int
	owners     []int
	// The last event commits at this time.
	late time.Time
}

func (o *fixedOutbox) add(aggregate string) {
	if _, known := o.aggregates[aggregate]; !known {
		o.aggregates[aggregate] = len(o.aggregates)
	}
	o.owners = append(o.owners, o.aggregates[aggregate])
	o.events = append(o.events, &wire.Pending{Sequence: int64(len(o.owners)),
		Event: &api.Event{Id: fmt.Sprint(len(o.owners)), Aggregatetype: "order", Aggregateid: aggregate, Type: "t"}})
}

func (o *fixedOutbox) Read(_ context.Context, skip []string) (batch source.Batch, _ error) {
	skipped := make([]bool, len(o.aggregates))
	for _, aggregate := range skip {
		skipped[o.aggregates[aggregate]] = true
	}
	committed := len(o.events)
	if time.Now().Before(o.late) {
		committed--
	}
	for i := 0; i < committed && !batch.More; i++ {
		if !skipped[o.owners[i]] {
			batch.Events = append(batch.Events, o.events[i])
			batch.More = len(batch.Events) == source.BatchEvents
		}
	}
	return batch, nil
}

func (*fixedOutbox) Remove(context.Context, []*wire.Pending) error { return nil }

// pickySink takes the aggregate "free", and refuses all others after a while.
type pickySink struct{ took context.CancelFunc }

func (s pickySink) Send(ctx context.Context, event *api.Event) error {
	if event.GetAggregateid() == "free" {
		s.took()
		return nil
	}
	select {
	case <-time.After(250 * time.Millisecond):
	case <-ctx.Done():
	}
	return errors.New("no")
}

func (pickySink) Ping(context.Context) error { return nil }
func (pickySink) Close()                     {}

func TestRefusedAggregatesWithBacklogsHoldBackNoOther(t *testing.T) {
	for name, shape := range map[string]struct {
		events    int
		aggregate func(event int) int
	}{
		"20 in blocks of 1000":        {20_000, func(i int) int { return i / 1000 }},
		"150 in blocks of 1000":       {150_000, func(i int) int { return i / 1000 }},
		"2000 with 200 each, in turn": {400_000, func(i int) int { return i % 2000 }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				from := &fixedOutbox{aggregates: map[string]int{}, late: time.Now().Add(2 * time.Minute)}
				for i := range shape.events {
					from.add(fmt.Sprint(shape.aggregate(i)))
				}
				from.add("free")
				const limit = 20 * time.Minute
				ctx, took := context.WithTimeout(t.Context(), limit)
				defer took()
				p := newPump(from, 32, slog.New(slog.DiscardHandler),
					func(context.Context) (sink.Sink, error) { return pickySink{took}, nil }, func(context.Context) error { return nil })
				began := time.Now()
				_ = p.connected(ctx) // it ends with the context
				if s := p.board.standing(); s.delivered == 0 {
					t.Errorf("the free event was not sent in %v; %d aggregates are failing, and the relay's error is %v", limit, len(s.failing), s.trouble)
				}
				t.Logf("it ran for %v", time.Since(began))
			})
		})
	}
}
