package sagas

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Snapshot freezes the sagas. It yields nothing for a state that no command has touched.
func (s *State) Snapshot() iter.Seq[*wire.SagaChunk] {
	turns, leaderTerm, frozen := s.turns, s.leaderTerm, s.byTurn.Copy()
	encoded := func(yield func([]byte) bool) {
		frozen.Scan(func(_ uint64, r *record) bool {
			if r.live != nil {
				return yield(pack(r.live))
			}
			return yield(r.packed)
		})
	}
	return func(yield func(*wire.SagaChunk) bool) {
		if turns == 0 && leaderTerm == 0 || !yield(&wire.SagaChunk{Turns: turns, LeaderTerm: leaderTerm}) {
			return
		}
		for batch := range fsm.Batches(encoded, func(saga []byte) int { return len(saga) }) {
			if !yield(&wire.SagaChunk{Sagas: batch}) {
				return
			}
		}
	}
}

// Restore adds a chunk, which may be nil, to a state that began as New.
func (s *State) Restore(chunk *wire.SagaChunk) error {
	s.turns, s.leaderTerm = max(s.turns, chunk.GetTurns()), max(s.leaderTerm, chunk.GetLeaderTerm())
	for _, encoded := range chunk.GetSagas() {
		var saga wire.Saga
		// Dropping a field that this build does not know makes the message shorter.
		err := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, &saga)
		if err != nil || proto.Size(&saga) != len(encoded) || !sound(&saga) {
			return fmt.Errorf("a saga is %w", fsm.ErrUnreadable)
		}
		s.put(recordOf(&saga, proto.Size(saga.GetStart())))
	}
	return nil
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
