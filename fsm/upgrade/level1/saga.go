package level1

import (
	"iter"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/upgrade/level1/sagas"
	"github.com/decree/decree/internal/wire"
)

func (s *State) sagaTerms() sagas.Terms {
	return sagas.Terms{Now: s.now, Retention: time.Duration(s.clusterConfig.GetPlan().GetNameRetention()), Full: s.full()}
}

func (s *State) applySaga(command *wire.SagaCommand) (*wire.Result, error) {
	// Were a reservation logged again after its commit is forgotten, recovery would cancel it.
	if branch := command.GetStart().GetReservation(); branch != nil && !Undecided(s.Attempt(fsm.IDOf(branch.GetAttempt()))) {
		return &wire.Result{Saga: &wire.SagaAnswer{Objection: wire.SagaAnswer_OUT_OF_PLACE, Reason: "the transaction has ended"}}, nil
	}
	answer, err := s.sagas.Apply(command, s.sagaTerms())
	return &wire.Result{Saga: answer}, err
}

// voteWithSaga commits a saga's step on the shards only in its turn, and ends
// that turn in the same entry. So it applies once, with no id or name to expire.
func (s *State) voteWithSaga(attempt *wire.Attempt, command *wire.Vote) *wire.Attempt {
	report := command.GetSaga()
	if report != nil && !s.sagas.Awaits(report.GetTurn()) {
		return s.abort(&wire.Abort{Attempt: command.GetAttempt(), Request: command.GetRequest(),
			Refusal: &wire.Refusal{Cause: api.Cause_cancelled, Reason: "the saga has moved on"}})
	}
	if attempt = s.vote(attempt, command); report != nil && attempt.GetState() == wire.Attempt_COMMITTED {
		s.sagas.Report(report, s.sagaTerms())
	}
	return attempt
}

// withSagas freezes the sagas, and puts them behind the rest of a snapshot.
func (s *State) withSagas(rest iter.Seq[*wire.Chunk]) iter.Seq[*wire.Chunk] {
	frozen := s.sagas.Snapshot()
	return func(yield func(*wire.Chunk) bool) {
		for chunk := range rest {
			if !yield(chunk) {
				return
			}
		}
		for chunk := range frozen {
			if !yield(&wire.Chunk{Kind: &wire.Chunk_Coordinator{Coordinator: &wire.CoordinatorChunk{Sagas: chunk}}}) {
				return
			}
		}
	}
}
