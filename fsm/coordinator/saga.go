package coordinator

import (
	"iter"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/reservations"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// sagaPart makes package sagas a part.
type sagaPart struct {
	*common
	machine *sagas.State
	tcc     *tccPart
}

func newSagaPart(c *common) *sagaPart { return &sagaPart{common: c, machine: sagas.New(c.rows)} }

func (p *sagaPart) env() sagas.Env {
	room, spare := p.roomForSagas()
	return sagas.Env{Now: p.now, Retention: p.retention(), Room: room, Spare: spare}
}

func (p *sagaPart) apply(command *wire.Command) (*wire.Result, error) {
	if command.GetSaga() == nil {
		return nil, nil
	}
	answer, err := p.machine.Apply(command.GetSaga(), p.env())
	return &wire.Result{Saga: answer}, err
}

func (p *sagaPart) tick() { p.machine.Tick(p.env()) }

func (p *sagaPart) bytes() int64 { return p.machine.Bytes() }

func (p *sagaPart) snapshot() []iter.Seq[*chunk] {
	return []iter.Seq[*chunk]{fsm.Map(p.machine.Snapshot(), func(c *wire.SagaChunk) *chunk { return &chunk{Sagas: c} })}
}

func (p *sagaPart) restore(from *chunk) error {
	others, err := p.machine.Restore(from.GetSagas())
	p.tcc.machine.Restore(0, others)
	return err
}

// voteOnStep commits a saga's step on the shards only in its turn, and ends
// that turn in the same entry. So it applies once, with no id or name to expire.
func (a *attempts) voteOnStep(attempt *wire.Attempt, command *wire.Vote) *wire.Attempt {
	refuse := func(cause api.Cause, reason string) *wire.Attempt {
		return a.abort(&wire.Abort{Attempt: command.GetAttempt(), Request: command.GetRequest(), Refusal: &wire.Refusal{Cause: cause, Reason: reason}})
	}
	// The Env is from before the vote takes room, or a step that has committed might find none for its result, and run again.
	report, env := command.GetSaga(), a.steps.env()
	switch {
	case !a.steps.machine.Awaits(report.GetTurn()):
		return refuse(api.Cause_cancelled, "the saga has moved on")
	case !env.RoomForResult(report.GetResult()):
		return refuse(api.Cause_unavailable, "the coordinator is too full for what the step has read")
	}
	if attempt = a.vote(attempt, command); attempt.GetState() == wire.Attempt_COMMITTED {
		a.steps.machine.Report(report, env)
	}
	return attempt
}

// Sagas returns the sagas, to be read. Operators find the reservations among them.
func (s *State) Sagas() sagas.Reader { return withReservations{s.sagas.machine, s.tcc.machine} }

type withReservations struct {
	*sagas.State
	reservations *reservations.State
}

func (w withReservations) Get(name string) *wire.Saga {
	if r := w.reservations.Get(name); r != nil {
		return r
	}
	return w.State.Get(name)
}

func (w withReservations) List(request *api.ListSagasRequest, now time.Duration) *api.ListSagasResponse {
	return sagas.Merge(w.State.List(request, now), request, w.reservations.All(), now)
}
