// Package reservations is the part of the coordinator's state machine that holds TCC
// branches. A service cannot list what it has prepared, so this does that for it.
//
// Invariants:
//   - A reservation is here from before its Try until its Confirm or Cancel is acknowledged.
//   - The first verdict stands, so a service never gets both.
//
// A reservation is stored, and shown to operators, as a saga of one step: the action is its
// Confirm, and the compensation its Cancel.
package reservations

import (
	"cmp"
	"iter"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/retry"
	"github.com/decree/decree/internal/wire"
)

const (
	// firstTurn keeps these turns apart from the sagas', since a report names nothing else.
	firstTurn = 1 << 63
	// triesPerTick keeps a crowd of back-offs that end together from stalling the log.
	triesPerTick = 8192
	// recordBytes is what a reservation takes beyond its encoding.
	recordBytes = 1024
)

// State is all reservations. Its readers may run together, but not beside a change or Snapshot.
type State struct {
	turns uint64
	bytes int64
	// Records are replaced, never changed.
	byName btree.Map[string, *wire.Saga]
	byTurn btree.Map[uint64, *wire.Saga]
	paused fsm.Memory[pause, *wire.Saga]
}

type pause struct {
	ends time.Duration
	turn uint64
}

func pauseOf(r *wire.Saga) pause {
	return pause{time.Duration(r.GetProgress().GetPauseEnds()), r.GetProgress().GetTurn()}
}

func (p pause) Compare(other pause) int {
	return cmp.Or(cmp.Compare(p.ends, other.ends), cmp.Compare(p.turn, other.turn))
}

func (p pause) Expired(now time.Duration) bool { return p.ends <= now }

// New returns a state with no reservations.
func New() *State { return &State{paused: fsm.NewMemory[pause, *wire.Saga]()} }

// Reserve logs a reservation that waits for its verdict.
func (s *State) Reserve(start *wire.SagaStart, now time.Duration) {
	s.advance(start, &wire.SagaProgress{Phase: wire.SagaProgress_HELD, Started: int64(now), Steps: []*wire.SagaProgress_Step{{}}})
}

// Decide gives a reservation its verdict, unless it has one.
func (s *State) Decide(verdict *wire.SagaVerdict, now time.Duration) {
	r := s.Get(verdict.GetName())
	if !Undecided(r) {
		return
	}
	p := proto.CloneOf(r.GetProgress())
	if step, age := p.Steps[0], uint64((now - time.Duration(p.Started)).Milliseconds()); verdict.GetConfirm() {
		p.Phase, step.State, step.BeganMs = wire.SagaProgress_FORWARD, wire.SagaProgress_Step_RUNNING, age
	} else {
		p.Phase, step.State, step.BeganMs, step.CompensationBeganMs = wire.SagaProgress_BACKWARD, wire.SagaProgress_Step_COMPENSATING, age, age
	}
	s.try(r.GetStart(), p)
}

// Report takes the result of a try that it Awaits. Only success ends a delivery.
func (s *State) Report(report *wire.SagaReport, now time.Duration) {
	r, _ := s.byTurn.Get(report.GetTurn())
	if report.GetOutcome() == wire.SagaReport_DONE {
		s.drop(r)
		return
	}
	p, policy := proto.CloneOf(r.GetProgress()), r.GetStart().GetPlan().GetRetry()
	var span time.Duration
	if report.GetOutcome() == wire.SagaReport_WORKING {
		span = retry.Working(p, policy, now, false)
	} else {
		span = retry.Failed(p, policy, report.GetError())
	}
	p.Due, p.PauseEnds, p.Steps[0].Error = false, retry.Next(now, span, report), cmp.Or(report.GetError(), p.Steps[0].Error)
	s.advance(r.GetStart(), p)
}

// Tick ends the back-offs that are over.
func (s *State) Tick(now time.Duration) {
	for range triesPerTick {
		r, found := s.paused.First()
		if !found || !pauseOf(r).Expired(now) {
			return
		}
		s.try(r.GetStart(), proto.CloneOf(r.GetProgress()))
	}
}

// DropUndecided is for a state from a backup. It drops, and returns, the reservations of attempts with no outcome.
func (s *State) DropUndecided(undecided func(attempt fsm.ID) bool) (dropped []*wire.SagaStart) {
	for _, r := range s.byName.Values() {
		if Undecided(r) && undecided(fsm.IDOf(r.GetStart().GetReservation().GetAttempt())) {
			s.drop(r)
			dropped = append(dropped, r.GetStart())
		}
	}
	return dropped
}

func (s *State) try(start *wire.SagaStart, p *wire.SagaProgress) {
	if p.Due, p.PauseEnds = true, 0; p.Phase == wire.SagaProgress_FORWARD {
		p.Steps[0].Tries++
	} else {
		p.Steps[0].CompensationTries++
	}
	s.advance(start, p)
}

// advance stores a reservation in a new turn, which makes any try that is under way count for nothing.
func (s *State) advance(start *wire.SagaStart, p *wire.SagaProgress) {
	s.turns++
	p.Turn = firstTurn + s.turns
	s.put(&wire.Saga{Start: start, Progress: p})
}

func (s *State) put(r *wire.Saga) {
	if old := s.Get(r.GetStart().GetName()); old != nil {
		s.drop(old)
	}
	s.byName.Set(r.GetStart().GetName(), r)
	s.byTurn.Set(r.GetProgress().GetTurn(), r)
	if r.GetProgress().GetPauseEnds() != 0 {
		s.paused.Set(pauseOf(r), r)
	}
	s.bytes += int64(recordBytes + proto.Size(r))
}

func (s *State) drop(r *wire.Saga) {
	s.byName.Delete(r.GetStart().GetName())
	s.byTurn.Delete(r.GetProgress().GetTurn())
	s.paused.Delete(pauseOf(r))
	s.bytes -= int64(recordBytes + proto.Size(r))
}

// Bytes is what the reservations count toward the quota.
func (s *State) Bytes() int64 { return s.bytes }

// Snapshot freezes the reservations. It also returns how many turns they have had.
func (s *State) Snapshot() (turns uint64, _ iter.Seq[*wire.Saga]) {
	frozen := s.byTurn.Copy()
	return s.turns, func(yield func(*wire.Saga) bool) {
		frozen.Scan(func(_ uint64, r *wire.Saga) bool { return yield(r) })
	}
}

// Restore adds a piece of a snapshot to a state that began as New.
func (s *State) Restore(turns uint64, some []*wire.Saga) {
	s.turns = max(s.turns, turns)
	for _, r := range some {
		s.put(r)
	}
}
