package explore

import "strings"

// Milestones are situations that a search has to come by, since invariants
// hold all too easily where nothing happens.
type Milestones uint16

// The milestones.
const (
	// Commits: all branches of an attempt have committed.
	Commits Milestones = 1 << iota
	// RollsBack: a prepared branch has rolled back.
	RollsBack
	// Overdue: a commit is remembered past the expiry of its id.
	Overdue
	// Forgets: a commit is forgotten.
	Forgets
	// Races: two attempts are prepared at all their shards at once.
	Races
	// Replays: a client is told of a commit that another request made under its name.
	Replays
	// LeavesOut: an attempt has committed, and a branch outside its set has rolled back.
	LeavesOut
	// FailsCheck: a branch has refused because of a check.
	FailsCheck
	// Rebinds: a branch has committed in a database, and another has its name now.
	Rebinds
	// AnswersEarly: a client has heard of a commit that no entry of the coordinator shows yet.
	AnswersEarly
	// Fences: an attempt has aborted behind a fence, with another branch prepared.
	Fences
	// OutlivesID: an attempt is still staged after its id has expired.
	OutlivesID
	// AbortsName: an abort has consumed the name.
	AbortsName
	// Moves: the receiver serves the slots, and the giver has purged them.
	Moves
	// StartsOver: a second try has moved the slots, after the first had sent all its pieces.
	StartsOver
)

func (m Milestones) String() string {
	var names []string
	for i, name := range [...]string{"commits", "rolls back", "overdue", "forgets", "races", "replays", "leaves out", "fails a check", "rebinds",
		"answers early", "fences", "outlives its id", "aborts the name", "moves", "starts over"} {
		if m&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

func (s *system) milestones(w *world) (reached Milestones) {
	note := func(milestone Milestones, passed bool) {
		if passed {
			reached |= milestone
		}
	}
	view := s.coordinatorIn(w)
	var prepared, ready set
	for index := range s.shards {
		prepared |= s.shardIn(w, index).prepared
	}
	for _, a := range s.attempts {
		if prepared.has(a.all) {
			ready |= a.bit
		}
		note(Commits, w.committed.has(a.all))
		note(Overdue, view.committed.has(a.bit) && a.id.Expired(view.now))
		note(Replays, w.toldCommitted.has(a.request.bit) && w.decidedCommit&a.request.attempts == 0)
		note(AnswersEarly, (w.answered & view.staged).has(a.bit))
		note(Fences, (w.fenced&w.decidedAbort).has(a.bit) && prepared&a.all != 0)
		note(OutlivesID, view.staged.has(a.bit) && a.id.Expired(view.now))
		note(LeavesOut, w.committed&a.all != 0 && w.rolledBack&a.all != 0)
	}
	for _, b := range s.branches {
		note(Rebinds, w.committed.has(b.bit) && b.identity != "" && view.bound != "" && view.bound != b.identity)
	}
	note(AbortsName, w.nameAborted)
	note(RollsBack, w.rolledBack != 0)
	note(Forgets, view.forgotten&w.decidedCommit != 0)
	note(Races, ready.size() > 1)
	note(FailsCheck, w.failedCheck != 0)
	return reached
}
