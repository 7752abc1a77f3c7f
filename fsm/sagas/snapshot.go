package sagas

import (
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Snapshot freezes the sagas. It yields nothing for a state that no command has touched.
func (s *State) Snapshot() iter.Seq[*wire.SagaChunk] {
	if s.turns == 0 && s.runnerID == 0 {
		return fsm.Concat[*wire.SagaChunk]()
	}
	frozen := s.byTurn.Copy()
	encoded := func(yield func([]byte) bool) {
		frozen.Scan(func(_ uint64, r *record) bool {
			if r.live != nil {
				return yield(fsm.Pack(nil, r.live))
			}
			return yield(r.packed)
		})
	}
	return fsm.Concat(slices.Values([]*wire.SagaChunk{{Turns: s.turns, LeaderTerm: s.runnerID, Archive: s.archive.totals()}}),
		fsm.Map(fsm.Batches(encoded, func(saga []byte) int { return len(saga) }), func(b [][]byte) *wire.SagaChunk { return &wire.SagaChunk{Sagas: b} }))
}

// Restore adds a chunk, which may be nil, to a state that began as New. It returns the
// TCC reservations, which level 1 kept among the sagas.
func (s *State) Restore(chunk *wire.SagaChunk) (reservations []*wire.Saga, _ error) {
	s.turns, s.runnerID = max(s.turns, chunk.GetTurns()), max(s.runnerID, chunk.GetLeaderTerm())
	if totals := chunk.GetArchive(); totals != nil {
		s.archive.restore(totals)
	}
	for _, encoded := range chunk.GetSagas() {
		saga, ok := unpack(encoded)
		if !ok {
			return nil, fmt.Errorf("a saga is %w", fsm.ErrUnreadable)
		}
		if saga.GetStart().GetReservation() != nil {
			reservations = append(reservations, saga)
		} else {
			s.put(recordOf(saga, proto.Size(saga.GetStart())))
		}
	}
	return reservations, nil
}

func unpack(encoded []byte) (_ *wire.Saga, ok bool) {
	var saga wire.Saga
	// Dropping a field that this build does not know makes the message shorter.
	err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, &saga)
	return &saga, err == nil && proto.Size(&saga) == len(encoded) && sound(&saga)
}

func sound(saga *wire.Saga) bool {
	p := saga.GetProgress()
	for _, mark := range p.GetSteps() {
		if mark.GetState() < 0 || int(mark.GetState()) >= len(stepStates) {
			return false
		}
	}
	return p.GetPhase() >= wire.SagaProgress_FORWARD && p.GetPhase() <= wire.SagaProgress_HELD &&
		len(p.GetSteps()) == len(saga.GetStart().GetPlan().GetSteps()) && p.GetStep() >= 0 && int(p.GetStep()) < len(p.GetSteps())
}
