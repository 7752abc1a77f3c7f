package coordinator

import (
	"iter"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// Sagas returns the sagas, to be read.
func (s *State) Sagas() sagas.Reader { return s.sagas }

func (s *State) sagaTerms() sagas.Terms {
	return sagas.Terms{Now: s.now, Retention: time.Duration(s.charter.GetPlan().GetNameRetention()),
		Used: s.used(), Quota: s.charter.GetPlan().GetQuota()}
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
	if report == nil {
		return s.vote(attempt, command)
	}
	refuse := func(cause api.Cause, reason string) *wire.Attempt {
		return s.abort(&wire.Abort{Attempt: command.GetAttempt(), Request: command.GetRequest(), Refusal: &wire.Refusal{Cause: cause, Reason: reason}})
	}
	// The terms are from before the vote takes room, or a step that has committed might find none for its result, and run again.
	terms := s.sagaTerms()
	switch {
	case !s.sagas.Awaits(report.GetTurn()):
		return refuse(api.Cause_cancelled, "the saga has moved on")
	case !terms.RoomForResult(report.GetResult()):
		return refuse(api.Cause_unavailable, "the coordinator is too full for what the step has read")
	}
	if attempt = s.vote(attempt, command); attempt.GetState() == wire.Attempt_COMMITTED {
		s.sagas.Report(report, terms)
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
