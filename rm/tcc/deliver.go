package tcc

import (
	"context"
	"iter"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/reservations"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
	"github.com/decree/decree/internal/workflow/dispatch"
)

// Deliverer logs reservations and their verdicts, and delivers each Confirm or
// Cancel until its service acknowledges it, while its replica leads the coordinator.
type Deliverer struct {
	log    replica.Log
	state  *replica.State[coordinator.Machine]
	caller *callout.Caller
	logger *slog.Logger
	term   atomic.Pointer[dispatch.Term] // nil while it does not lead
}

// NewDeliverer returns the deliverer for a replica.
func NewDeliverer(log replica.Log, state *replica.State[coordinator.Machine], caller *callout.Caller, logger *slog.Logger) *Deliverer {
	return &Deliverer{log: log, state: state, caller: caller, logger: logger}
}

// Run delivers whenever the replica leads, until the context ends.
func (d *Deliverer) Run(ctx context.Context, lanes *dispatch.Lanes) {
	replica.WhileLeading(ctx, d.log, func(ctx context.Context) {
		// A new leader's state may lack an operator's resolve, and the Confirm that was made by hand would be made again.
		for d.log.ReadBarrier(ctx) != nil {
			if !pace.Pause(ctx, dispatch.ProposeRetry) {
				return
			}
		}
		term := &dispatch.Term{Log: d.log, State: d.state, Tries: dispatch.Tries{Context: ctx, Lanes: lanes}}
		defer term.Wait()
		d.term.Store(term)
		defer d.term.Store(nil)
		term.Follow(func(s coordinator.Machine, place uint64) iter.Seq[sagas.Turn] {
			return s.Reservations().TurnsAfter(place)
		},
			func(turn sagas.Turn) {
				if turn.Due.GetStart().GetReservation() != nil { // level 1 shows the sagas too
					term.Go(callout.Service(requestOf(turn.Due).URL), func() { d.deliver(term, turn.Due) })
				}
			})
	})
}

func requestOf(r *wire.Saga) callout.Request {
	start := r.GetStart()
	task, op := start.GetPlan().GetSteps()[0].GetAction(), api.OpConfirm
	if r.GetProgress().GetPhase() == wire.SagaProgress_BACKWARD {
		task, op = start.GetPlan().GetSteps()[0].GetCompensation(), api.OpCancel
	}
	return callout.Request{URL: task.GetUrl(), Body: task.GetBody(), GID: start.GetId(), Branch: branchOf(start.GetReservation()), Op: op}
}

func (d *Deliverer) deliver(term *dispatch.Term, r *wire.Saga) {
	if !replica.Local(d.state, func(s coordinator.Machine) bool { return s.Reservations().Awaits(r.GetProgress().GetTurn()) }) {
		return
	}
	request := requestOf(r)
	report := dispatch.Observe(term.Context, r, request.Op, func(ctx context.Context) *wire.SagaReport {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(r.GetStart().GetPlan().GetRetry().GetCallTimeout()))
		defer cancel()
		return d.caller.Call(ctx, request)
	})
	if report.Result = ""; term.Report(r, report) {
		d.logger.Warn("a saga keeps failing; see decree saga show", "saga", r.GetStart().GetName(), "error", report.GetError())
	}
	term.Release(r.GetStart().GetName()) // a commit waits for one try at most
}

// Takes implements route.Handler.
func (*Deliverer) Takes(call *wire.Call) bool {
	c := call.GetSaga()
	return c.GetReservations() || c.GetCommand().GetVerdict() != nil || c.GetCommand().GetStart().GetReservation() != nil ||
		strings.HasPrefix(c.GetGet(), api.ReservationPrefix)
}

// Serve implements route.Server.
func (d *Deliverer) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	term := d.term.Load()
	if term == nil {
		return nil, replica.ErrNotLeader
	}
	answer, err := serve(ctx, term, call.GetSaga())
	return &wire.Result{Saga: answer}, err
}

func serve(ctx context.Context, term *dispatch.Term, call *wire.SagaCall) (*wire.SagaAnswer, error) {
	command, wait := call.GetCommand(), time.Duration(call.GetWait())
	if command.GetStart() != nil {
		return term.Propose(ctx, command)
	}
	if name := command.GetVerdict().GetName(); name != "" {
		// A verdict that is sent again logs nothing and waits for nothing.
		if r := term.Get(name); r != nil && !reservations.Undecided(r) {
			return term.Await(ctx, name, 0)
		}
		if _, err := term.Propose(ctx, command); err != nil {
			return nil, err
		}
		return term.Await(ctx, name, wait)
	}
	if call.GetReservations() {
		return replica.Query(ctx, term.Log, term.State, func(s coordinator.Machine) *wire.SagaAnswer {
			return &wire.SagaAnswer{Reservations: s.Reservations().Reservations()}
		})
	}
	return term.Show(ctx, call.GetGet(), wait)
}
