package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/sink"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

var errInjected = errors.New("the test fails this step")

// flaky is an outbox and a sink of which any step may fail or hang, and which hold a pump to its invariants.
// An event's id is its sequence number, and its type names the server that it was read from.
type flaky struct {
	source.Source
	t       *testing.T
	drained func()

	mu     sync.Mutex
	random *rand.Rand
	faults int // that are left
	rows   []int
	server int
	// broken lasts until the sink is opened again.
	broken bool
	// read has the fit events of the last read, and confirmed those that may be sent.
	read         []*api.Event
	confirmed    map[*api.Event]bool
	acknowledged map[string]string // the type, by id
}

const flakyAggregates = 4

// happens decides on one fault. The caller holds the lock.
func (f *flaky) happens() bool {
	if f.faults == 0 || f.random.IntN(10) > 0 {
		return false
	}
	f.faults--
	return true
}

// step runs work under the lock, unless it fails or hangs first.
func (f *flaky) step(ctx context.Context, hang time.Duration, work func() error) error {
	f.mu.Lock()
	hangs, fails := f.happens(), f.happens()
	f.mu.Unlock()
	if hangs && !pace.Pause(ctx, hang) || fails {
		return errInjected
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return work()
}

const forEver = 24 * time.Hour

func (f *flaky) Read(ctx context.Context, skip []string) (batch source.Batch, _ error) {
	err := f.step(ctx, forEver, func() error {
		if len(f.rows) == 0 {
			f.drained()
		}
		if f.happens() { // as when the database compares text in its own way
			skip = nil
		}
		f.read, batch.Unfit = nil, map[*wire.Pending]error{}
		for _, row := range f.rows {
			event := &api.Event{Id: fmt.Sprint(row), Aggregatetype: "order", Aggregateid: fmt.Sprint(row % flakyAggregates), Type: fmt.Sprint(f.server)}
			if batch.More = len(batch.Events) == 7; batch.More || slices.Contains(skip, event.GetAggregateid()) {
				continue
			}
			pending := &wire.Pending{Sequence: int64(row), Event: event}
			switch batch.Events = append(batch.Events, pending); {
			case !f.happens():
				f.read = append(f.read, event)
			case row%3 == 0:
				batch.Unfit[pending] = errInjected
			case row%3 == 1:
				event.Id = ""
			default:
				event.Aggregatetype = ""
			}
		}
		if f.happens() { // with the events
			f.read = nil
			return errInjected
		}
		return nil
	})
	return batch, err
}

func (f *flaky) confirm(ctx context.Context) error {
	return f.step(ctx, forEver, func() error {
		for _, event := range f.read {
			f.confirmed[event] = true
		}
		return nil
	})
}

func (f *flaky) Remove(ctx context.Context, events []*wire.Pending) error {
	return f.step(ctx, forEver, func() error {
		if f.happens() {
			f.server++
			return fmt.Errorf("wrapped: %w", source.ErrReplaced)
		}
		left := source.Undeleted{}
		for _, pending := range events {
			if event := pending.GetEvent(); event.GetType() != fmt.Sprint(f.server) || f.acknowledged[event.GetId()] != event.GetType() {
				f.t.Errorf("it removes %v from the server %d, and the sink has not acknowledged that one's", pending, f.server)
			}
			if f.happens() {
				left[pending] = []error{nil, errInjected}[f.faults%2]
			} else {
				f.rows = slices.DeleteFunc(f.rows, func(row int) bool { return int64(row) == pending.GetSequence() })
			}
		}
		if len(left) > 0 {
			return left
		}
		return nil
	})
}

func (f *flaky) open(ctx context.Context) (sink.Sink, error) {
	return f, f.step(ctx, time.Second, func() error { f.broken = false; return nil })
}

func (f *flaky) Ping(ctx context.Context) error {
	return f.step(ctx, time.Second, func() error {
		if f.broken {
			return errInjected
		}
		return nil
	})
}

func (f *flaky) Send(ctx context.Context, event *api.Event) error {
	f.mu.Lock()
	row, _ := strconv.Atoi(event.GetId()) // one without an id is not confirmed
	switch {
	case !f.confirmed[event]:
		f.t.Errorf("it sends %v, which is unfit, or from a read that failed or was not confirmed", event)
	case row >= flakyAggregates && f.acknowledged[fmt.Sprint(row-flakyAggregates)] == "":
		f.t.Errorf("it sends %v before the one before it is acknowledged", event)
	case f.acknowledged[event.GetId()] == event.GetType():
		f.t.Errorf("it sends %v again", event)
	}
	f.mu.Unlock()
	return f.step(ctx, 3*time.Second, func() error {
		if f.broken = f.broken || f.happens(); f.broken {
			return errInjected
		}
		f.acknowledged[event.GetId()] = event.GetType()
		return nil
	})
}

func (*flaky) Close() {}

func TestAPumpKeepsItsInvariantsWhicheverStepsFail(t *testing.T) {
	for seed := uint64(0); seed < 200 && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			f := &flaky{t: t, drained: cancel, random: rand.New(rand.NewPCG(seed, 0)), faults: 50, confirmed: map[*api.Event]bool{}, acknowledged: map[string]string{}}
			for row := range 40 {
				f.rows = append(f.rows, row)
			}
			if newPump(f, 1, slog.New(slog.DiscardHandler), f.open, f.confirm).run(ctx); len(f.rows) > 0 {
				t.Errorf("seed %d: after an hour the outbox still has %v", seed, f.rows)
			}
		})
	}
}

// mover is an outbox whose dead letters all end the same way.
type mover struct {
	source.Source
	err   error
	moved *wire.Pending
}

func (m *mover) DeadLetter(_ context.Context, pending *wire.Pending, _ string) (string, error) {
	m.moved = pending
	return "dead", m.err
}

func TestOnlyTheNamedEventIsMovedAndOnlyThatFreesItsAggregate(t *testing.T) {
	for err, failing := range map[error]int{nil: 1, source.ErrGone: 1, errInjected: 2} {
		from, now := &mover{err: err}, time.Now()
		r := &relay{pumps: []*pump{newPump(from, 1, slog.New(slog.DiscardHandler), nil, nil)}}
		first, second := pendingOf(1, "a"), pendingOf(2, "b")
		first.Event.Id, second.Event.Id = "1", "12"
		r.pumps[0].board.fail(first, errInjected, now, now)
		r.pumps[0].board.fail(second, errInjected, now, now)
		if answer := r.deadLetter(t.Context(), ""); from.moved != nil {
			t.Errorf("with no id it gave %v", answer)
		}
		answer := r.deadLetter(t.Context(), "1")
		if left := r.pumps[0].board.standing().failing; !proto.Equal(from.moved, first) || (answer.GetObjection() == "") != (err == nil) || len(left) != failing {
			t.Errorf("on %v it moved %v, answered %v, and holds %d aggregates back", err, from.moved, answer, len(left))
		}
	}
}
