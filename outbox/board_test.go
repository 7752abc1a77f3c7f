package outbox

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/outbox/source"
)

func pendingOf(sequence int, aggregate string) *wire.Pending {
	return &wire.Pending{Sequence: int64(sequence), Event: &api.Event{Aggregateid: aggregate}}
}

func TestAnAggregateIsNotReadAgainUntilItsDeliveriesAreRemoved(t *testing.T) {
	b, now := newBoard(), time.Now()
	batch := source.Batch{Events: []*wire.Pending{pendingOf(1, "a"), pendingOf(2, "a")}}
	b.begin(now)
	run := b.claim(batch)[0]
	b.acknowledge(run[0])
	turn := b.begin(now)
	// The sender ends while the turn's read is under way, and the source ignores what it is told to skip.
	b.acknowledge(run[1])
	b.release("a", nil)
	b.removed(len(turn.acknowledged))
	if runs := b.claim(source.Batch{Events: run[1:]}); len(runs) > 0 || !slices.Equal(turn.skip, []string{"a"}) {
		t.Errorf("it skips %v, and sends %v again", turn.skip, runs)
	}
	if turn = b.begin(now); len(turn.skip) > 0 || !slices.Equal(turn.acknowledged, run[1:]) {
		t.Errorf("the next turn is %+v", turn)
	}
}

func TestTheBackOffIsCappedAndCanBeCutShort(t *testing.T) {
	b, now, event := newBoard(), time.Now(), pendingOf(1, "a")
	for range 100 {
		b.fail(event, "no", now)
	}
	if early, late := b.begin(now.Add(maxBackoff/2)), b.begin(now.Add(maxBackoff)); len(early.skip) != 1 || len(late.skip) != 0 {
		t.Errorf("it skips %v at half of the cap, and %v at the cap", early.skip, late.skip)
	}
	if b.hurry(event); len(b.begin(now).skip) != 0 {
		t.Error("it is still skipped")
	}
}

func TestWhatABoardHoldsIsBounded(t *testing.T) {
	b, now := newBoard(), time.Now()
	var runs [][]*wire.Pending
	for !b.begin(now).full {
		runs = append(runs, b.claim(source.Batch{Events: slices.Repeat([]*wire.Pending{pendingOf(1, fmt.Sprint(len(runs)))}, source.BatchEvents)})...)
	}
	if b.release("0", runs[0]); len(runs) != maxSendingEvents/source.BatchEvents || b.begin(now).full {
		t.Errorf("it took %d batches, or a release made no room", len(runs))
	}
	for i := range maxFailing + 10 {
		b.fail(pendingOf(i, fmt.Sprint(i)), "no", now)
	}
	if s := b.standing(); len(s.failing) != maxFailing || !errors.Is(s.trouble, errOverrun) || !b.overrun() {
		t.Errorf("it holds %d back, and says %v", len(s.failing), s.trouble)
	}
}
