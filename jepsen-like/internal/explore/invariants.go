package explore

import (
	"fmt"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// take makes a step, and checks the invariants that are about change.
func (s *system) take(step *step, w *world) error {
	var made move
	var err error
	switch {
	case step.command == nil:
	case step.shard == toCoordinator:
		if made, err = s.coordinator.apply(w.coordinator, step.number, step.command); err == nil && made.to != w.coordinator {
			w.coordinator = made.to
			err = s.noteDecisions(w)
		}
	default:
		before := s.shardIn(w, step.shard).prepared
		if made, err = s.shards[step.shard].apply(w.shards[step.shard], step.number, step.command); err == nil {
			w.shards[step.shard] = made.to
			err = s.noteFreed(w, step.command.GetFinish(), before&^s.shardIn(w, step.shard).prepared)
		}
	}
	if err != nil || step.heard == nil {
		return err
	}
	return step.heard(w, made.result)
}

func (s *system) noteDecisions(w *world) error {
	view := s.coordinatorIn(w)
	for _, a := range s.attempts {
		if !view.committed.has(a.bit) || w.decidedCommit.has(a.bit) {
			continue
		}
		if !view.complete.has(a.bit) {
			return fmt.Errorf("atomic: %s commits without a closed set and a yes from each member", a.label)
		}
		if err := s.noteCommit(w, a); err != nil {
			return err
		}
	}
	w.decidedAbort |= view.aborted | view.forgotten&^w.decidedCommit
	w.mayCommit |= view.commit
	w.mayRollBack |= view.rollBack
	for _, b := range s.branches {
		if b.identity != "" && b.identity != view.bound && w.mayCommit.has(b.bit) && s.shardIn(w, b.shard).prepared.has(b.bit) {
			return fmt.Errorf("atomic: %s is owed a commit in a database that does not have the name", b.label)
		}
	}
	return nil
}

func (s *system) noteCommit(w *world, a *attempt) error {
	switch r, now := a.request, s.coordinatorIn(w).now; {
	case w.decidedCommit&r.attempts != 0:
		return fmt.Errorf("at most once: %s is the second attempt of its request to commit", a.label)
	case w.toldCommitted.has(r.bit):
		return fmt.Errorf("at most once: %s commits after its client was told that it had", a.label)
	case w.toldAborted.has(r.bit):
		return fmt.Errorf("honest: %s commits after its client was told aborted", a.label)
	case r.Name == "":
	case now < w.nameHeldUntil.duration():
		return fmt.Errorf("at most once: %s commits under a name that is consumed", a.label)
	default:
		w.nameHeldUntil, w.nameCommitted = Seconds(now/time.Second)+s.NameRetention, true
	}
	w.decidedCommit |= a.bit
	return nil
}

func (s *system) noteFreed(w *world, finish *wire.Finish, freed set) error {
	if freed == 0 {
		return nil
	}
	for _, b := range s.branches {
		if freed.has(b.bit) && (finish == nil || !b.is(finish.GetBranch())) {
			return fmt.Errorf("atomic: %s was prepared, and has ended without being told its outcome", b.label)
		}
	}
	if finish.GetCommit() {
		w.committed |= freed
	} else {
		w.rolledBack |= freed
	}
	return nil
}

func (s *system) tellDecision(w *world, r *request, decision *wire.Decision) error {
	if decision == nil {
		return nil
	}
	return s.tell(w, r, rm.Decided(decision, false))
}

// tell gives a client its answer.
func (s *system) tell(w *world, r *request, result rm.Result) error {
	switch result.Outcome {
	case api.Outcome_committed:
		w.toldCommitted |= r.bit
		// What one shard decides is held against the data, in checkShard.
		if r.attempts != 0 && w.decidedCommit&r.attempts == 0 && (r.Name == "" || !w.nameCommitted) {
			return fmt.Errorf("honest: the client of %s is told committed, and nothing has", r.label)
		}
	case api.Outcome_aborted:
		// A refusal in the caller's operations is final for all who share the name.
		if r.Name != "" && !result.Replayed && w.nameHeldUntil == 0 && !w.toldAborted.has(r.bit) && coordinator.ConsumesName(result.Refusal.GetCause()) {
			w.nameHeldUntil = Seconds(s.coordinatorIn(w).now/time.Second) + s.NameRetention
		}
		w.toldAborted |= r.bit
		if w.decidedCommit&r.attempts != 0 {
			return fmt.Errorf("honest: the client of %s is told aborted, but it has committed", r.label)
		}
	}
	if w.toldCommitted&w.toldAborted != 0 {
		return fmt.Errorf("honest: the client of %s has been told both committed and aborted", r.label)
	}
	return nil
}

// check holds a state to the invariants.
func (s *system) check(w *world) error {
	view := s.coordinatorIn(w)
	for _, a := range s.attempts {
		switch members := w.mayCommit & a.all; {
		case w.decidedCommit.has(a.bit) && !(view.committed | view.forgotten | view.staged&w.answered).has(a.bit),
			w.decidedAbort.has(a.bit) && !(view.aborted | view.forgotten).has(a.bit):
			return fmt.Errorf("stable: the outcome of %s has changed", a.label)
		case !w.votedYes.has(members):
			return fmt.Errorf("atomic: %s has committed with a member that never prepared", a.label)
		case w.rolledBack&members != 0, w.answered.has(a.bit) && w.rolledBack&a.all != 0:
			return fmt.Errorf("atomic: %s has committed, and a member of it has rolled back", a.label)
		case members != 0 && !w.decidedCommit.has(a.bit):
			return fmt.Errorf("atomic: a branch of %s may commit, but the attempt has not", a.label)
		}
	}
	for index := range s.shards {
		if err := s.checkShard(w, index); err != nil {
			return err
		}
	}
	return nil
}

func (s *system) checkShard(w *world, index int) error {
	view := s.shardIn(w, index)
	var counts [maxRequests]int
	for _, b := range s.branches {
		switch {
		case b.shard != index:
		case view.prepared.has(b.bit) && (w.committed | w.rolledBack).has(b.bit):
			return fmt.Errorf("stable: %s has finished, and is prepared again", b.label)
		case w.votedYes.has(b.bit) && !(view.prepared | w.committed | w.rolledBack).has(b.bit):
			return fmt.Errorf("atomic: %s has voted yes, and is neither prepared nor finished", b.label)
		case view.unlocked.has(b.bit):
			return fmt.Errorf("isolated: %s is prepared, and does not hold its locks", b.label)
		case w.committed.has(b.bit) && b.writes:
			counts[b.attempt.request.index]++
		}
	}
	for _, r := range s.requests {
		if r.attempts == 0 && r.Parts[0].Shard == index && w.toldCommitted.has(r.bit) {
			counts[r.index]++
		}
		if got, want := view.counts[r.index], counts[r.index]; got != want {
			return fmt.Errorf("at most once: %s holds the writes of %s %d times, and should %d times", shardName(index), r.label, got, want)
		}
	}
	return nil
}
