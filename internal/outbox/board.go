package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

const (
	// A pump reads no further while its senders hold this much.
	maxSendingEvents = 4 * source.BatchEvents
	maxSendingBytes  = 4 * api.MaxPageBytes
	// maxFailing bounds the aggregates that every read has to name.
	maxFailing = 10_000
	// A failing event's back-off doubles from the first to the second.
	firstBackoff, maxBackoff = 250 * time.Millisecond, 30 * time.Second
	// slowFailure is how long a try takes, at least, if it ends in a time-out and not in a refusal.
	slowFailure = 2 * time.Second
)

var errOverrun = fmt.Errorf("%d aggregates are failing, which is the most that can be held back; others may wait behind them", maxFailing)

// board is what a pump and its senders know of the aggregates. It is safe for concurrent use.
type board struct {
	mu            sync.Mutex
	sending       map[string]*run            // by aggregate
	events, bytes int                        // what the senders hold
	acknowledged  []*wire.Pending            // and still in the outbox
	failing       map[string]*failure        // by aggregate
	undeleted     map[*wire.Pending]*failure // acknowledged, and their rows have resisted; they hold their aggregates back
	failed        bool                       // some send has, since the turn began
	skipped       map[string]bool            // by this turn's read
	crowded       bool                       // the last read had a failing event, and no room for all others
	delivered     uint64
	trouble       error
	// slowTries bounds the tries under way of events that failed slowly, so that they leave others some of the sink's calls.
	slowTries int
}

// run is what one sender has left to send.
type run struct {
	events []*wire.Pending
	since  time.Time // when the first became the first
}

// failure is an event, without its payload, that holds its aggregate back.
type failure struct {
	*wire.Pending
	why        string
	tries      int
	slow       bool
	since, due time.Time
}

func newBoard(slowTries int) *board {
	return &board{sending: map[string]*run{}, failing: map[string]*failure{}, undeleted: map[*wire.Pending]*failure{}, slowTries: slowTries}
}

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
	b.skipped = map[string]bool{}
	for aggregate, r := range b.sending {
		b.skipped[aggregate] = true
		if b.full() && now.Sub(r.since) >= patience {
			b.cut(r, 1) // the rest is read again, and others get its room
		}
	}
	b.skipFailing(now)
	for pending := range b.undeleted {
		b.skipped[pending.GetEvent().GetAggregateid()] = true
	}
	t := turn{slices.Clone(b.acknowledged), slices.Collect(maps.Keys(b.skipped)), b.failed, b.full()}
	b.failed = false
	return t
}

func (b *board) full() bool { return b.events >= maxSendingEvents || b.bytes >= maxSendingBytes }

// cut lets go of all but the start of a run.
func (b *board) cut(r *run, keep int) {
	keep = min(keep, len(r.events))
	for _, pending := range r.events[keep:] {
		b.events, b.bytes = b.events-1, b.bytes-pending.GetEvent().Bytes()
	}
	r.events = slices.Delete(r.events, keep, len(r.events))
}

// skipFailing skips those that back off, and the slow ones whose turn it is not.
// After a crowded read it skips all, or the events behind them could fill every read.
func (b *board) skipFailing(now time.Time) {
	room := b.slowTries
	var slow []*failure
	for aggregate, f := range b.failing {
		switch {
		case b.sending[aggregate] != nil:
			if f.slow {
				room--
			}
		case now.Before(f.due) || b.crowded:
			b.skipped[aggregate] = true
		case f.slow:
			slow = append(slow, f)
		}
	}
	slices.SortFunc(slow, func(a, b *failure) int { return a.due.Compare(b.due) })
	for _, f := range slow[min(max(room, 0), len(slow)):] {
		b.skipped[f.GetEvent().GetAggregateid()] = true
	}
}

// removed notes that a turn's acknowledged events have left the outbox, or are noted as undeleted.
func (b *board) removed(count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.acknowledged = slices.Delete(b.acknowledged, 0, count)
}

// claim splits the turn's batch into runs, and returns the first event of each.
// The caller sends the run, and then releases its aggregate.
func (b *board) claim(batch source.Batch, now time.Time) (firsts []*wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.crowded = false
	for _, pending := range batch.Events {
		aggregate := pending.GetEvent().GetAggregateid()
		if b.skipped[aggregate] { // order must not hang on how a database compares text
			continue
		}
		r := b.sending[aggregate]
		if r == nil {
			r, b.crowded = &run{since: now}, b.crowded || batch.More && b.failing[aggregate] != nil
			b.sending[aggregate], firsts = r, append(firsts, pending)
		}
		r.events = append(r.events, pending)
		b.events, b.bytes = b.events+1, b.bytes+pending.GetEvent().Bytes()
	}
	// What the read should have found, and did not, somebody has deleted.
	maps.DeleteFunc(b.failing, func(aggregate string, f *failure) bool {
		passed := !batch.More || len(batch.Events) > 0 && f.GetSequence() < batch.Events[len(batch.Events)-1].GetSequence()
		return passed && !b.skipped[aggregate] && b.sending[aggregate] == nil
	})
	return firsts
}

// acknowledge notes that the sink has a run's first event, and returns the next, or nil.
func (b *board) acknowledge(pending *wire.Pending, now time.Time) (next *wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.acknowledged = append(b.acknowledged, pending)
	b.events, b.bytes, b.delivered = b.events-1, b.bytes-pending.GetEvent().Bytes(), b.delivered+1
	aggregate := pending.GetEvent().GetAggregateid()
	delete(b.failing, aggregate)
	r := b.sending[aggregate]
	if r.events, r.since = r.events[1:], now; len(r.events) == 0 {
		return nil
	}
	return r.events[0]
}

// release ends a sender, which may leave some events unsent.
func (b *board) release(aggregate string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cut(b.sending[aggregate], 0)
	delete(b.sending, aggregate)
}

// fail holds an event's aggregate back for its back-off, or for its webhook's Retry-After if that is longer, and counts its tries.
func (b *board) fail(pending *wire.Pending, why error, began, now time.Time) (tries int) {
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
	f.Pending, f.slow = withoutPayload(pending), now.Sub(began) >= slowFailure
	f.backOff(line(why.Error()), maxBackoff, now)
	if reply, ok := errors.AsType[*callout.StatusError](why); ok && reply.RetryAfter > f.due.Sub(now) {
		f.due, f.why = now.Add(reply.RetryAfter), fmt.Sprintf("%s (Retry-After: %v)", f.why, reply.RetryAfter.Round(time.Second))
	}
	return f.tries
}

func (f *failure) backOff(why string, most time.Duration, now time.Time) {
	backoff := pace.Backoff{First: firstBackoff, Max: most, Jitter: 0.25}
	f.why, f.tries, f.due = why, f.tries+1, now.Add(backoff.Delay(f.tries))
}

func withoutPayload(pending *wire.Pending) *wire.Pending {
	event := pending.GetEvent()
	return &wire.Pending{Sequence: pending.GetSequence(),
		Event: &api.Event{Id: event.GetId(), Aggregatetype: event.GetAggregatetype(), Aggregateid: event.GetAggregateid(), Type: event.GetType()}}
}

// hurry makes a failing event due.
func (b *board) hurry(pending *wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if f := b.failing[pending.GetEvent().GetAggregateid()]; f != nil {
		f.due = time.Time{}
	}
	if f := b.undeleted[pending]; f != nil {
		f.due = time.Time{}
	}
}

// dismiss frees the aggregate of an event that has left the outbox.
func (b *board) dismiss(pending *wire.Pending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.failing, pending.GetEvent().GetAggregateid())
	delete(b.undeleted, pending)
}

// acquit forgets the failures while the sink is down, so that no event is blamed, or backs off once it is back.
func (b *board) acquit() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.failing)
}

// startOver forgets every event, so that those whose rows are left are sent again. No sender may be at work.
func (b *board) startOver() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.acknowledged = nil
	clear(b.undeleted)
	clear(b.failing)
}

func (b *board) overrun() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(len(b.failing), len(b.undeleted)) >= maxFailing && b.failed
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
	s.failing = append(s.failing, b.firstUndeleted()...)
	if len(b.failing) >= maxFailing {
		s.trouble = cmp.Or(s.trouble, errOverrun)
	}
	if len(b.undeleted) >= maxFailing {
		s.trouble = cmp.Or(s.trouble, errTooManyUndeleted)
	}
	return s
}
