package outbox

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/outbox/source"
)

const (
	// A pump reads no further while its senders hold this much.
	maxSendingEvents = 4 * source.BatchEvents
	maxSendingBytes  = 4 * api.MaxPageBytes
	// maxFailing bounds the aggregates that every read has to name.
	maxFailing = 10_000
	// A failing event's back-off doubles from the first to the second.
	firstBackoff, maxBackoff = 250 * time.Millisecond, 30 * time.Second
)

var errOverrun = fmt.Errorf("%d aggregates are failing, which is the most that can be held back; others may wait behind them", maxFailing)

// board is what a pump and its senders know of the aggregates. It is safe for concurrent use.
type board struct {
	mu            sync.Mutex
	sending       map[string]bool     // aggregates that have a sender
	events, bytes int                 // what the senders hold
	acknowledged  []*wire.Pending     // and still in the outbox
	failing       map[string]*failure // by aggregate
	failed        bool                // some send has, since the turn began
	skipped       map[string]bool     // by this turn's read
	delivered     uint64
	trouble       error
}

// failure is an event, without its payload, that holds its aggregate back.
type failure struct {
	*wire.Pending
	why        string
	tries      int
	since, due time.Time
}

func newBoard() *board { return &board{sending: map[string]bool{}, failing: map[string]*failure{}} }

// turn is the board at one moment. An aggregate that is not to be skipped has
// no sender, so all that was acknowledged of it is listed here.
type turn struct {
	acknowledged []*wire.Pending
	skip         []string
	failed, full bool
}

func (b *board) begin(now time.Time) turn {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.skipped = maps.Clone(b.sending)
	for aggregate, f := range b.failing {
		if now.Before(f.due) {
			b.skipped[aggregate] = true
		}
	}
	t := turn{slices.Clone(b.acknowledged), slices.Collect(maps.Keys(b.skipped)), b.failed, b.events >= maxSendingEvents || b.bytes >= maxSendingBytes}
	b.failed = false
	return t
}

// removed notes that a turn's acknowledged events have left the outbox.
func (b *board) removed(count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.acknowledged = slices.Delete(b.acknowledged, 0, count)
}

// claim splits the turn's batch by aggregate. The caller sends and releases each run.
func (b *board) claim(batch source.Batch) (runs [][]*wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	places := map[string]int{}
	for _, pending := range batch.Events {
		aggregate := pending.GetEvent().GetAggregateid()
		if b.skipped[aggregate] { // order must not hang on how a database compares text
			continue
		}
		if !b.sending[aggregate] {
			b.sending[aggregate], places[aggregate], runs = true, len(runs), append(runs, nil)
		}
		runs[places[aggregate]] = append(runs[places[aggregate]], pending)
		b.events, b.bytes = b.events+1, b.bytes+pending.GetEvent().Bytes()
	}
	// What the read should have found, and did not, somebody has deleted.
	maps.DeleteFunc(b.failing, func(aggregate string, f *failure) bool {
		passed := !batch.More || len(batch.Events) > 0 && f.GetSequence() < batch.Events[len(batch.Events)-1].GetSequence()
		return passed && !b.skipped[aggregate] && !b.sending[aggregate]
	})
	return runs
}

func (b *board) acknowledge(pending *wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.acknowledged = append(b.acknowledged, pending)
	b.events, b.bytes, b.delivered = b.events-1, b.bytes-pending.GetEvent().Bytes(), b.delivered+1
	delete(b.failing, pending.GetEvent().GetAggregateid())
}

// release ends a sender, which leaves some events unsent.
func (b *board) release(aggregate string, unsent []*wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.sending, aggregate)
	for _, pending := range unsent {
		b.events, b.bytes = b.events-1, b.bytes-pending.GetEvent().Bytes()
	}
}

// fail holds an event's aggregate back for a while, and counts its tries.
func (b *board) fail(pending *wire.Pending, why string, now time.Time) (tries int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failed = true
	event := pending.GetEvent()
	f := b.failing[event.GetAggregateid()]
	if f == nil && len(b.failing) >= maxFailing {
		return 1
	}
	if f == nil || f.GetSequence() != pending.GetSequence() {
		f = &failure{since: now}
		b.failing[event.GetAggregateid()] = f
	}
	f.Pending = &wire.Pending{Sequence: pending.GetSequence(),
		Event: &api.Event{Id: event.GetId(), Aggregatetype: event.GetAggregatetype(), Aggregateid: event.GetAggregateid(), Type: event.GetType()}}
	backoff := min(firstBackoff<<min(f.tries, 16), maxBackoff)
	f.why, f.tries, f.due = why, f.tries+1, now.Add(backoff-rand.N(backoff/4))
	return f.tries
}

// hurry makes a failing event due.
func (b *board) hurry(pending *wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f := b.failing[pending.GetEvent().GetAggregateid()]; f != nil {
		f.due = time.Time{}
	}
}

// dismiss frees the aggregate of an event that has left the outbox.
func (b *board) dismiss(pending *wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.failing, pending.GetEvent().GetAggregateid())
}

// acquit forgets the failures while the sink is down, so that no event is blamed, or backs off once it is back.
func (b *board) acquit() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.failing)
}

func (b *board) overrun() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.failing) >= maxFailing && b.failed
}

// report notes what holds the whole pump up, or nil, and returns what did before.
func (b *board) report(trouble error) (before error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before, b.trouble = b.trouble, trouble
	return before
}

// standing is what an operator sees of a pump.
type standing struct {
	delivered uint64
	failing   []failure
	trouble   error
}

func (b *board) standing() standing {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := standing{delivered: b.delivered, trouble: b.trouble}
	for _, f := range b.failing {
		s.failing = append(s.failing, *f)
	}
	if len(b.failing) >= maxFailing {
		s.trouble = cmp.Or(s.trouble, errOverrun)
	}
	return s
}
