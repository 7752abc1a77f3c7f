package dispatch

import (
	"context"
	"iter"

	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// turnsPerView bounds how long a new leader's look at every record keeps the log waiting.
const turnsPerView = 4096

// Follow shows take each new turn, once and in order, until the term ends or turnsAfter returns nil.
func (t *Term) Follow(turnsAfter func(coordinator.Machine, uint64) iter.Seq[sagas.Turn], take func(sagas.Turn)) {
	var turns []sagas.Turn
	for place, goOn := uint64(0), true; goOn && t.Context.Err() == nil; turns = turns[:0] {
		changed := t.State.View(func(s coordinator.Machine) {
			next := turnsAfter(s, place)
			if goOn = next != nil; !goOn {
				return
			}
			for turn := range next {
				if turns, place = append(turns, turn), turn.Number; len(turns) == turnsPerView {
					break
				}
			}
		})
		for _, turn := range turns {
			take(turn)
		}
		if goOn && len(turns) < turnsPerView {
			select {
			case <-changed:
			case <-t.Context.Done():
			}
		}
	}
}

// Ask has the coordinator's leader serve a call about a saga or a reservation.
func Ask(ctx context.Context, router *route.Router, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	result, err := router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Saga{Saga: call}})
	return result.GetSaga(), err
}
