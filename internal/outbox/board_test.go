package outbox

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/outbox/source"
	"github.com/decree/decree/internal/wire"
)

func pendingOf(sequence int, aggregate string) *wire.Pending {
	return &wire.Pending{Sequence: int64(sequence), Event: &api.Event{Aggregateid: aggregate}}
}

func TestAnAggregateIsNotReadAgainUntilItsDeliveriesAreRemoved(t *testing.T) {
	b, now := newBoard(1), time.Now()
	batch := source.Batch{Events: []*wire.Pending{pendingOf(1, "a"), pendingOf(2, "a")}}
	b.begin(now)
	second := b.acknowledge(b.claim(batch, now)[0], now)
	turn := b.begin(now)
	// The sender ends while the turn's read is under way, and the source ignores what it is told to skip.
	b.acknowledge(second, now)
	b.release("a")
	b.removed(len(turn.acknowledged))
	if runs := b.claim(source.Batch{Events: batch.Events[1:]}, now); len(runs) > 0 || !slices.Equal(turn.skip, []string{"a"}) {
		t.Errorf("it skips %v, and sends %v again", turn.skip, runs)
	}
	if turn = b.begin(now); len(turn.skip) > 0 || !slices.Equal(turn.acknowledged, batch.Events[1:]) {
		t.Errorf("the next turn is %+v", turn)
	}
}

func TestTheBackOffIsCappedAndCanBeCutShort(t *testing.T) {
	b, now, event := newBoard(1), time.Now(), pendingOf(1, "a")
	for range 100 {
		b.fail(event, errors.New("no"), now, now)
	}
	if early, late := b.begin(now.Add(maxBackoff/2)), b.begin(now.Add(maxBackoff)); len(early.skip) != 1 || len(late.skip) != 0 {
		t.Errorf("it skips %v at half of the cap, and %v at the cap", early.skip, late.skip)
	}
	if b.hurry(event); len(b.begin(now).skip) != 0 {
		t.Error("it is still skipped")
	}
}

func TestWhatABoardHoldsIsBounded(t *testing.T) {
	b, now := newBoard(1), time.Now()
	var runs []*wire.Pending
	for !b.begin(now).full {
		runs = append(runs, b.claim(source.Batch{Events: slices.Repeat([]*wire.Pending{pendingOf(1, fmt.Sprint(len(runs)))}, source.BatchEvents)}, now)...)
	}
	if b.release("0"); len(runs) != maxSendingEvents/source.BatchEvents || b.begin(now).full {
		t.Errorf("it took %d batches, or a release made no room", len(runs))
	}
	for i := range maxFailing + 10 {
		b.fail(pendingOf(i, fmt.Sprint(i)), errors.New("no"), now, now)
	}
	if s := b.standing(); len(s.failing) != maxFailing || !errors.Is(s.trouble, errOverrun) || !b.overrun() {
		t.Errorf("it holds %d back, and says %v", len(s.failing), s.trouble)
	}
}

func TestASenderThatHangsGivesItsRoomToOthers(t *testing.T) {
	b, now := newBoard(1), time.Now()
	b.begin(now)
	first := b.claim(source.Batch{Events: slices.Repeat([]*wire.Pending{pendingOf(1, "a")}, maxSendingEvents)}, now)[0]
	if early, late := b.begin(now), b.begin(now.Add(patience)); !early.full || late.full || !slices.Equal(late.skip, []string{"a"}) {
		t.Errorf("the turns are %+v and %+v", early, late)
	}
	if next := b.acknowledge(first, now); next != nil || b.events != 0 || b.bytes != 0 {
		t.Errorf("it goes on with %v, and holds %d events of %d bytes", next, b.events, b.bytes)
	}
}

func TestEventsThatTimeOutTakeTurns(t *testing.T) {
	b, now := newBoard(1), time.Now()
	first, second, refused := pendingOf(1, "first"), pendingOf(2, "second"), pendingOf(3, "refused")
	b.fail(first, errors.New("no"), now.Add(-slowFailure), now)
	b.fail(second, errors.New("no"), now, now.Add(slowFailure))
	b.fail(refused, errors.New("no"), now, now)
	skipped := func(want ...string) {
		t.Helper()
		now = now.Add(maxBackoff)
		if got := slices.Sorted(slices.Values(b.begin(now).skip)); !slices.Equal(got, want) {
			t.Errorf("it skips %v, not %v", got, want)
		}
	}
	skipped("second")
	b.claim(source.Batch{Events: []*wire.Pending{first}, More: true}, now)
	skipped("first", "refused", "second")
	b.claim(source.Batch{More: true}, now)
	skipped("first", "second")
	b.fail(first, errors.New("no"), now.Add(-slowFailure), now)
	b.release("first")
	skipped("first")
}
