// Package resize carries the layout's moves out. Package fsm/layout chooses them, and fsm/handover makes them safe.
//
// The giver's leader drives a move, and keeps nothing that its successor needs. That one starts the copy
// afresh, or finishes the move if the slots have been handed over.
package resize

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"google.golang.org/protobuf/proto"
)

const (
	// idlePoll is how soon a leader finds litter. It hears of a move at once.
	idlePoll = time.Second
	// stepTimeout outlasts an election.
	stepTimeout = 5 * time.Second
	// patientTimeout is for a receiver that has to purge first.
	patientTimeout = reportEvery
	retryPause     = 100 * time.Millisecond
	drainPoll      = 2 * time.Millisecond
	thawedPoll     = 20 * time.Millisecond
	// maxPasses ends the copying if the keys change as fast as they are sent.
	maxPasses = 8
	// frozenTimeout is what a step gets while the slots are frozen.
	frozenTimeout = 2 * time.Second
	reportEvery   = 10 * time.Second
)

var errStale = errors.New("a later try has taken over")

// Machine is the state of a group that has slots. Those are nil at level 1.
type Machine interface {
	fsm.Machine
	Slots() *handover.Slots
}

// Group does a replica's part in moves. It implements route.Handler, for the steps that it gets as a receiver.
type Group[M Machine] struct {
	Name   string
	Log    replica.Log
	State  *replica.State[M]
	Router *route.Router
	Logger *slog.Logger
}

// Takes implements route.Handler.
func (Group[M]) Takes(call *wire.Call) bool { return call.GetCommand().GetMove() != nil }

// Serve implements route.Server.
func (g Group[M]) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	if !g.raised() {
		return nil, errors.New("the group is not at feature level 2 yet")
	}
	return g.Log.Propose(ctx, call.GetCommand())
}

func (g Group[M]) raised() bool {
	return replica.Local(g.State, func(m M) bool { return m.Slots() != nil })
}

func (g Group[M]) view(read func(*handover.Slots)) <-chan struct{} {
	return g.State.View(func(m M) { read(m.Slots()) })
}

// Run gives slots away and purges what is left of them, whenever the replica leads and until the context ends.
func (g Group[M]) Run(ctx context.Context) {
	replica.WhileLeading(ctx, g.Log, func(term context.Context) {
		var purging sync.WaitGroup
		defer purging.Wait()
		purging.Go(func() { g.purge(term) })
		for done, reported := uint64(0), time.Now(); term.Err() == nil; {
			latest, changed := g.Router.Watch()
			move := latest.GetLayout().GetMove()
			if move.GetGiver() != g.Name || move.GetNumber() == done {
				select {
				case <-changed:
				case <-term.Done():
				}
				reported = time.Now()
				continue
			}
			err := g.give(term, move)
			if err == nil {
				done = move.GetNumber()
				g.Router.AwaitLayout(term)
			} else if pace.Pause(term, retryPause) && time.Since(reported) > reportEvery {
				reported = time.Now()
				g.Logger.Warn("a move of slots is waiting", "from", g.Name, "to", move.GetReceiver(), "because", err)
			}
		}
	})
}

func (g Group[M]) purge(ctx context.Context) {
	for pause := retryPause; pace.Pause(ctx, pause); {
		littered := false
		g.view(func(s *handover.Slots) { littered = s != nil && len(s.Holding.GetLitter()) > 0 })
		if pause = idlePoll; littered {
			start := time.Now()
			_, _ = g.own(ctx, &wire.MoveStep{Kind: wire.MoveStep_PURGE}) // or else next time
			pause = 2*time.Since(start) + time.Millisecond               // two thirds of the time are the clients'
		}
	}
}

func verdictOf(result *wire.Result, err error) (*wire.MoveAnswer, error) {
	switch verdict := result.GetMove().GetVerdict(); {
	case err != nil:
		return nil, err
	case verdict == wire.MoveAnswer_STALE:
		return nil, errStale
	case verdict == wire.MoveAnswer_BUSY:
		return nil, errBusy
	default:
		return result.GetMove(), nil
	}
}

var errBusy = errors.New("one of the two is short of disk, or has yet to finish a restore, an upgrade or the clean-up of an earlier try")

// own logs a step in the replica's own log.
func (g Group[M]) own(ctx context.Context, step *wire.MoveStep) (*wire.MoveAnswer, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return verdictOf(g.Log.Propose(ctx, &wire.Command{Kind: &wire.Command_Move{Move: step}}))
}

// send has the receiver log a step, and waits for one that is busy.
func (g Group[M]) send(ctx context.Context, step *wire.MoveStep, timeout time.Duration) (*wire.MoveAnswer, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		command := &wire.Command{Now: int64(g.Router.Clock().Seen()), Kind: &wire.Command_Move{Move: step}}
		answer, err := verdictOf(g.Router.Command(ctx, step.GetMove().GetReceiver(), command))
		if !errors.Is(err, errBusy) || !pace.Pause(ctx, retryPause) {
			return answer, err
		}
	}
}

// give makes one try at a move, and reports it to the coordinator.
func (g Group[M]) give(ctx context.Context, move *wire.Move) error {
	if !g.raised() {
		return errBusy
	}
	batch := proto.CloneOf(move)
	g.view(func(s *handover.Slots) { batch.Slots = s.Batch(move) })
	answer, err := g.own(ctx, &wire.MoveStep{Kind: wire.MoveStep_DEPART, Move: batch})
	if err != nil {
		return err
	}
	// An earlier try has chosen the slots, and may have handed them over.
	departure := answer.GetDeparture()
	if departure.GetHandover() == nil {
		if departure, err = (&try[M]{Group: g, move: departure.GetMove(), number: departure.GetTry()}).handOver(ctx); err != nil {
			// Its slots must not stay frozen until the next try. If this fails, that try or the next leader thaws them.
			_, _ = g.own(ctx, &wire.MoveStep{Kind: wire.MoveStep_THAW, Move: batch, Try: answer.GetDeparture().GetTry()})
			return err
		}
	}
	faults.At(faults.HandedOver)
	answer, err = g.send(ctx, &wire.MoveStep{Kind: wire.MoveStep_ACTIVATE, Move: departure.GetMove(), Try: departure.GetTry(), Handover: departure.GetHandover()}, stepTimeout)
	if err != nil {
		return fmt.Errorf("activating the slots: %w", err)
	}
	faults.At(faults.Activated)
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := membership.Moved(ctx, g.Router, departure.GetMove(), answer.GetDoubt()); err != nil {
		return err
	}
	g.Logger.Info("moved slots", "from", g.Name, "to", move.GetReceiver(), "kind", strings.ToLower(move.GetKind().String()), "slots", fsm.SlotSet(departure.GetMove().GetSlots()).Len())
	return nil
}
