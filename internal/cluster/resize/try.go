package resize

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// try is one copy of a move's slots. Any error ends it, since a step whose fate is unknown might be logged behind later ones.
type try[M Machine] struct {
	Group[M]
	move   *wire.Move
	number uint64
	pieces uint64
	export handover.Export
}

func (t *try[M]) step(kind wire.MoveStep_Kind) *wire.MoveStep {
	return &wire.MoveStep{Kind: kind, Move: t.move, Try: t.number, Pieces: t.pieces}
}

// handOver returns the departure once the slots are the receiver's to activate.
func (t *try[M]) handOver(ctx context.Context) (*wire.Holding_Transfer, error) {
	var first *wire.Piece
	t.view(func(s *handover.Slots) {
		t.export = s.Export(t.move)
		first, _, _ = t.export.Next() // it has just begun
	})
	defer t.view(func(*handover.Slots) { t.export.Close() })
	// Nothing pauses for a receiver that is not there.
	if err := t.load(ctx, first, patientTimeout); err != nil {
		return nil, err
	}
	for wait, reported := (patience{limit: firstDrain}), time.Now(); ; {
		for range maxPasses {
			if worthwhile, err := t.pass(ctx, false); err != nil {
				return nil, err
			} else if !worthwhile {
				break
			}
		}
		began := time.Now()
		drained, mark, err := t.freeze(ctx, wait.limit)
		if err != nil {
			return nil, err
		} else if drained {
			break
		}
		if time.Since(reported) > reportEvery {
			reported = time.Now()
			t.Logger.Warn("a move of slots is waiting", "from", t.Name, "to", t.move.GetReceiver(), "because", "transactions hold locks in them; see decree txns")
		}
		rested := time.Now().Add(4 * wait.limit) // so the slots are served for most of the time
		wait = wait.after(t.outwait(ctx, mark, began))
		pace.Pause(ctx, time.Until(rested))
	}
	faults.At(faults.Frozen)
	if _, err := t.pass(ctx, true); err != nil {
		return nil, err
	}
	answer, err := t.own(ctx, t.step(wire.MoveStep_HAND_OVER))
	return answer.GetDeparture(), err
}

// freeze reports whether the slots are frozen with nothing prepared in them. If that takes too long, it thaws them.
func (t *try[M]) freeze(ctx context.Context, limit time.Duration) (drained bool, mark uint64, err error) {
	if _, err := t.own(ctx, t.step(wire.MoveStep_FREEZE)); err != nil {
		return false, 0, err
	}
	t.view(func(s *handover.Slots) { mark = s.Holding.GetDeparture().GetMark() })
	for until := time.Now().Add(limit); time.Now().Before(until); pace.Pause(ctx, drainPoll) {
		if t.view(func(s *handover.Slots) { drained = s.Drained() }); drained || ctx.Err() != nil {
			return drained, mark, ctx.Err()
		}
		t.Log.Hurry() // an outcome may be waiting for company
	}
	_, err = t.own(ctx, t.step(wire.MoveStep_THAW))
	return false, mark, err
}

// outwait returns how long a freeze would have had to last, or 0 if the longest would not have done. The slots are served meanwhile.
func (t *try[M]) outwait(ctx context.Context, mark uint64, began time.Time) time.Duration {
	for busy := true; time.Since(began) < longestDrain && pace.Pause(ctx, thawedPoll); {
		if t.view(func(s *handover.Slots) { busy = s.Busy(t.move, mark) }); !busy {
			return time.Since(began)
		}
	}
	return 0
}

// pass sends a pass, unless that is neither the last nor worthwhile. Until the last it leaves two thirds of the time to the clients.
func (t *try[M]) pass(ctx context.Context, last bool) (worthwhile bool, err error) {
	t.view(func(*handover.Slots) { worthwhile = t.export.Pass(last) })
	timeout := stepTimeout
	if last {
		timeout = frozenTimeout
	}
	for more := worthwhile || last; more; {
		var piece *wire.Piece
		start := time.Now()
		if t.view(func(*handover.Slots) { piece, more, err = t.export.Next() }); err == nil && proto.Size(piece) > 0 {
			err = t.load(ctx, piece, timeout)
		}
		if err == nil && !last && !pace.Pause(ctx, 2*time.Since(start)) {
			err = ctx.Err()
		}
		if err != nil {
			return false, err
		}
	}
	return worthwhile, nil
}

func (t *try[M]) load(ctx context.Context, piece *wire.Piece, timeout time.Duration) error {
	step := t.step(wire.MoveStep_LOAD)
	step.Piece = piece
	_, err := t.send(ctx, step, timeout)
	t.pieces++
	return err
}
