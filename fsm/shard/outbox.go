package shard

import (
	"cmp"
	"encoding/binary"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// eventOverhead is what an event counts toward the quota beside its own bytes.
const eventOverhead = 256

// maxSkippedBytes bounds how long a Peek keeps the log waiting, behind an aggregate that has a large backlog.
const maxSkippedBytes = 8 << 20

// AggregateLock is what an EMIT locks until its outcome. Without it, an event
// could overtake an earlier one whose commit is still on its way to this shard.
// A key of the same name shares the lock, which costs only time.
func AggregateLock(aggregate string) string { return "outbox:" + aggregate }

// outbox holds the committed events, in the order of their commits, until a relay has delivered them.
type outbox struct {
	rows fsm.Store
	last int64 // the latest sequence number
	// first is that of the oldest event, or 0. A store is slow to pass over the rows that were deleted before it.
	first int64
	count uint64
	bytes int64
}

func eventKey(sequence int64) string {
	return string(binary.BigEndian.AppendUint64([]byte(fsm.EventTable), uint64(sequence)))
}

func pendingOf(row []byte) (_ *wire.Pending, ok bool) {
	var pending wire.Pending
	return &pending, row != nil && proto.Unmarshal(row, &pending) == nil
}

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
	o.rows.Set(eventKey(pending.GetSequence()), fsm.Pack(nil, pending))
	o.first, o.count, o.bytes = cmp.Or(o.first, pending.GetSequence()), o.count+1, o.bytes+eventBytes(pending.GetEvent())
}

func (o *outbox) drop(sequences []int64) {
	for _, sequence := range sequences {
		if pending, found := pendingOf(o.rows.Get(eventKey(sequence))); found {
			o.rows.Set(eventKey(sequence), nil)
			o.count, o.bytes = o.count-1, o.bytes-eventBytes(pending.GetEvent())
		}
	}
	o.first = o.oldest().GetSequence()
}

func (o *outbox) oldest() *wire.Pending {
	for pending := range o.from(0) {
		return pending
	}
	return nil
}

func (o *outbox) from(sequence int64) iter.Seq[*wire.Pending] {
	return func(yield func(*wire.Pending) bool) {
		if o.count == 0 {
			return
		}
		for _, row := range o.rows.Ascend(eventKey(max(sequence, o.first)), fsm.After(fsm.EventTable)) {
			if pending, _ := pendingOf(row); !yield(pending) {
				return
			}
		}
	}
}

// Peek returns the first events, and tells how many there are.
func (s *State) Peek(peek *wire.OutboxCall_Peek) *wire.OutboxAnswer {
	answer := &wire.OutboxAnswer{Backlog: s.outbox.count, Oldest: s.outbox.oldest().GetCommitted(), Epoch: s.slots.Holding.GetEpoch()}
	skip := make(map[string]bool, len(peek.GetSkip()))
	for _, aggregate := range peek.GetSkip() {
		skip[aggregate] = true
	}
	bytes, skipped := 0, int64(0)
	for pending := range s.outbox.from(peek.GetFrom()) {
		if answer.More = len(answer.GetEvents()) == int(peek.GetLimit()) || bytes >= api.MaxPageBytes; answer.GetMore() {
			break
		}
		if aggregate := pending.GetEvent().GetAggregateid(); !skip[aggregate] && !s.data.hides(aggregate) {
			answer.Events, bytes = append(answer.Events, pending), bytes+pending.GetEvent().Bytes()
		} else if skipped += eventBytes(pending.GetEvent()); skipped > maxSkippedBytes && s.Level() > fsm.Level1 {
			answer.More, answer.Resume = true, pending.GetSequence()+1
			break
		}
	}
	return answer
}
