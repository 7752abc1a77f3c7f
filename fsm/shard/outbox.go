package shard

import (
	"iter"
	"time"

	"github.com/tidwall/btree"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// eventOverhead is what an event takes in memory beside its own bytes.
const eventOverhead = 256

// AggregateLock is what an EMIT locks until its outcome. Without it, an event
// could overtake an earlier one whose commit is still on its way to this shard.
// A key of the same name shares the lock, which costs only time.
func AggregateLock(aggregate string) string { return "outbox:" + aggregate }

// outbox holds the committed events, in the order of their commits, until a relay has delivered them.
type outbox struct {
	last   int64 // the latest sequence number
	events *btree.Map[int64, *wire.Pending]
	bytes  int64
}

func newOutbox() outbox { return outbox{events: btree.NewMap[int64, *wire.Pending](0)} }

func eventBytes(events ...*api.Event) (total int64) {
	for _, event := range events {
		total += int64(event.Bytes() + eventOverhead)
	}
	return total
}

func (o *outbox) commit(events []*api.Event, now time.Duration) {
	for _, event := range events {
		o.last++
		o.set(&wire.Pending{Sequence: o.last, Event: event, Committed: int64(now)})
	}
}

func (o *outbox) set(pending *wire.Pending) {
	o.events.Set(pending.GetSequence(), pending)
	o.bytes += eventBytes(pending.GetEvent())
}

func (o *outbox) drop(sequences []int64) {
	for _, sequence := range sequences {
		if pending, found := o.events.Delete(sequence); found {
			o.bytes -= eventBytes(pending.GetEvent())
		}
	}
}

// snapshot freezes the events, and yields them in batches that fit a chunk.
func (o *outbox) snapshot() iter.Seq[[]*wire.Pending] {
	frozen := o.events.Copy()
	all := func(yield func(*wire.Pending) bool) {
		frozen.Scan(func(_ int64, pending *wire.Pending) bool { return yield(pending) })
	}
	return fsm.Batches(all, func(pending *wire.Pending) int { return pending.GetEvent().Bytes() })
}

// Peek returns the first events, and tells how many there are.
func (s *State) Peek(peek *wire.OutboxCall_Peek) *wire.OutboxAnswer {
	_, first, _ := s.outbox.events.Min()
	answer := &wire.OutboxAnswer{Backlog: uint64(s.outbox.events.Len()), Oldest: first.GetCommitted()}
	skip := make(map[string]bool, len(peek.GetSkip()))
	for _, aggregate := range peek.GetSkip() {
		skip[aggregate] = true
	}
	bytes := 0
	s.outbox.events.Ascend(peek.GetFrom(), func(_ int64, pending *wire.Pending) bool {
		answer.More = len(answer.GetEvents()) == int(peek.GetLimit()) || bytes >= api.MaxPageBytes
		if !answer.GetMore() && !skip[pending.GetEvent().GetAggregateid()] {
			answer.Events, bytes = append(answer.Events, pending), bytes+pending.GetEvent().Bytes()
		}
		return !answer.GetMore()
	})
	return answer
}
