package coordinator

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/reservations"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// tccPart makes package reservations a part. Its commands have the form of the sagas'.
type tccPart struct {
	*common
	machine  *reservations.State
	attempts *attempts
}

func newTCCPart(c *common, a *attempts) *tccPart { return &tccPart{c, reservations.New(), a} }

// Reservations returns the TCC branches, to be read.
func (s *State) Reservations() reservations.Reader { return s.tcc.machine }

func (p *tccPart) apply(logged *wire.Command) (*wire.Result, error) {
	command := logged.GetSaga()
	if err := sagas.Check(command); err != nil {
		return nil, err
	}
	switch {
	case command.GetStart().GetReservation() != nil:
		return &wire.Result{Saga: p.reserve(command.GetStart())}, nil
	case command.GetVerdict() != nil:
		p.machine.Decide(command.GetVerdict(), p.now)
		return &wire.Result{}, nil
	case p.machine.Awaits(command.GetReport().GetTurn()):
		p.machine.Report(command.GetReport(), p.now)
		return &wire.Result{}, nil
	case p.machine.Get(command.GetSteer().GetName()) != nil:
		return &wire.Result{Saga: p.machine.Steer(command.GetSteer(), p.now)}, nil
	default:
		return nil, nil
	}
}

func (p *tccPart) reserve(start *wire.SagaStart) *wire.SagaAnswer {
	switch {
	case !Undecided(p.attempts.Attempt(fsm.IDOf(start.GetReservation().GetAttempt()))):
		// Were a reservation logged again after its commit is forgotten, recovery would cancel it.
		return &wire.SagaAnswer{Objection: wire.SagaAnswer_OUT_OF_PLACE, Reason: "the transaction has ended"}
	case p.machine.Get(start.GetName()) != nil:
	case !p.roomForTransaction():
		return sagas.Full("the coordinator")
	default:
		p.machine.Reserve(start, p.now)
	}
	return nil
}

func (p *tccPart) tick() { p.machine.Tick(p.now) }

func (p *tccPart) bytes() int64 { return p.machine.Bytes() }

func (p *tccPart) snapshot() []iter.Seq[*chunk] {
	turns, all := p.machine.Snapshot()
	return []iter.Seq[*chunk]{oneChunk(&chunk{ReservationTurns: turns}),
		fsm.Map(fsm.Batches(all, func(r *wire.Saga) int { return proto.Size(r) }), func(b []*wire.Saga) *chunk { return &chunk{Reservations: b} })}
}

func (p *tccPart) restore(from *chunk) error {
	p.machine.Restore(from.GetReservationTurns(), from.GetReservations())
	return nil
}
