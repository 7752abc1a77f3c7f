package reservations

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/wire"
)

// Steer does what an operator asks of a reservation that is on record. Nobody can change its verdict.
func (s *State) Steer(request *api.SteerSagaRequest, now time.Duration) *wire.SagaAnswer {
	r, objection := s.Get(request.GetName()), ""
	p := proto.CloneOf(r.GetProgress())
	switch action := request.GetAction(); {
	case action == api.SteerSagaRequest_retry:
		if p.GetPauseEnds() != 0 {
			s.try(r.GetStart(), p)
		}
	case action == api.SteerSagaRequest_signal:
		objection = fmt.Sprintf("has no step that waits for the signal %q", request.GetSignalName())
	case action != api.SteerSagaRequest_resolve || request.GetFailed():
		objection = "is a TCC reservation, which ends as its transaction does"
	default:
		if objection = sagas.ResolveObjection(r, request); objection == "" {
			s.drop(r)
			resolved(p, request.GetNonce())
		}
	}
	if objection != "" {
		return sagas.OutOfPlace(request.GetName(), objection)
	}
	return &wire.SagaAnswer{Saga: sagas.Describe(&wire.Saga{Start: r.GetStart(), Progress: p}, now)}
}

// resolved is the last that is shown of a reservation.
func resolved(p *wire.SagaProgress, nonce uint64) {
	step := p.Steps[0]
	p.Error, p.Due, p.PauseEnds, step.Resolved = "", false, 0, nonce
	if p.Phase == wire.SagaProgress_FORWARD {
		p.Phase, step.State, step.EndedMs = wire.SagaProgress_COMPLETED, wire.SagaProgress_Step_DONE, step.BeganMs
	} else {
		p.Phase, step.State, step.CompensationEndedMs = wire.SagaProgress_COMPENSATED, wire.SagaProgress_Step_COMPENSATED, step.CompensationBeganMs
	}
}
