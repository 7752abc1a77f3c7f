// Package coordinator is the state machine of a deciding group. Its log chooses the values of Paxos Commit: each
// branch's vote, and the set of branches. Group 0 is the coordinator itself, which alone has members, time and databases.
//
// The commit point is in commit.go, and the rule for forgetting in forget.go. A new
// kind of state, with its commands, is a new [part], listed in reset.
//
// A request is what a client asks for. It takes one attempt or more, each a transaction in the
// paper's sense, with its own branches and outcome. The node that runs an attempt is its driver.
//
// Invariants:
//   - The first vote logged for a branch stands, and so does the first closed set.
//   - An attempt commits at the entry that leaves its set closed and every
//     member prepared or read-only. It aborts at the first entry that refuses.
//     Its outcome never changes. One that is staged commits sooner: see stage.go.
//   - At most one attempt of a request commits, and at most one request of a name,
//     which is its idempotency key. The entry that consumes a name aborts every
//     attempt that is open under it.
//   - A commit is remembered until its id has expired and every member is known
//     to be finished. So a branch that is still prepared under a forgotten
//     attempt did not commit.
//   - A SQL branch's commit is remembered for longer, since a fail-over can take
//     its end back. One that may have been forgotten is never rolled back.
package coordinator

import (
	"fmt"
	"iter"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// State is one replica of the coordinator. Its readers may run together, but
// not beside Apply, Snapshot or Restore.
type State struct {
	*common
	*attempts
	*resources
	*relays
	cluster  *cluster
	requests *requests
	sagas    *sagaPart
	tcc      *tccPart
}

// New returns a coordinator in memory that waits for its cluster configuration.
func New() *State { return On(fsm.NewMemoryStore()) }

// On is New with a store of the caller's.
func On(rows fsm.Store) *State {
	s := &State{}
	s.reset(rows)
	return s
}

func (s *State) reset(rows fsm.Store) {
	c := &common{rows: rows, state: s}
	c.slots = &handover.Slots{Cargo: cargo{c}}
	*s = State{common: c, cluster: &cluster{common: c}, requests: newRequests(c), relays: &relays{common: c}, sagas: &sagaPart{common: c}}
	s.attempts, s.resources = newAttempts(c, s.requests, s.sagas), newResources(c)
	s.attempts.resources, s.resources.attempts = s.resources, s.attempts
	s.timestamps = &timestamps{common: c, branches: map[string]uint64{}}
	s.tcc = newTCCPart(c, s.attempts)
	s.sagas.tcc = s.tcc
	// The cluster is first: a snapshot's first chunk tells its level, and the others are restored by its time.
	// TCC is before the sagas, from whose commands it picks its own.
	c.parts = []part{s.cluster, s.attempts, s.requests, s.resources, s.tcc, s.sagas, s.relays, s.timestamps, cargo{c}}
}

// Apply implements fsm.Machine.
func (s *State) Apply(command *wire.Command) (*wire.Result, error) {
	s.hear(time.Duration(command.GetNow()))
	for _, p := range s.parts {
		if result, err := p.apply(command); result != nil || err != nil {
			return result, err
		}
	}
	return nil, fmt.Errorf("the coordinator's command %T is %w", command.GetKind(), fsm.ErrUnreadable)
}

// Snapshot implements fsm.Machine.
func (s *State) Snapshot() iter.Seq[*wire.Chunk] {
	var frozen []iter.Seq[*chunk]
	for _, p := range s.parts {
		frozen = append(frozen, p.snapshot()...)
	}
	own := fsm.Map(fsm.Concat(frozen...), func(c *chunk) *wire.Chunk { return &wire.Chunk{Kind: &wire.Chunk_Coordinator{Coordinator: c}} })
	return fsm.Concat(own, s.rows.Snapshot())
}

// Restore implements fsm.Machine.
func (s *State) Restore(chunks iter.Seq[*wire.Chunk]) error {
	s.rows.Reset()
	s.reset(s.rows)
	for c := range chunks {
		if c.GetRows() != nil {
			if err := fsm.RestoreRows(s.rows, c.GetRows(), readable); err != nil {
				return err
			}
			continue
		}
		if c.GetCoordinator() == nil {
			return fmt.Errorf("a chunk of the coordinator's snapshot is %w", fsm.ErrUnreadable)
		}
		for _, p := range s.parts {
			if err := p.restore(c.GetCoordinator()); err != nil {
				return err
			}
		}
	}
	return nil
}

// Lookup reads records.
func (s *State) Lookup(lookup *wire.Lookup) *wire.CoordinatorAnswer {
	names := &s.requests.names
	answer := &wire.CoordinatorAnswer{Now: int64(s.now)}
	if name := lookup.GetName(); name != "" {
		if answer.Deferred = !s.slots.Owns(layout.NamePlace(name)); !answer.GetDeferred() {
			answer.Decision = names.withReply(name, names.decision(name, lookup.GetBody()))
		}
	}
	if answer.GetDecision() == nil {
		answer.Latest = s.latest(lookup.GetName())
	}
	for _, id := range lookup.GetAttempts() {
		answer.Attempts = append(answer.Attempts, s.recall(fsm.IDOf(id)))
	}
	if lookup.GetOpen() {
		answer.Attempts = append(answer.Attempts, s.unfinished()...)
	}
	if lookup.GetStaged() {
		answer.Attempts = append(answer.Attempts, s.staged(false)...)
	}
	if lookup.GetResources() {
		s.describe(answer, !lookup.GetSkipHeuristics())
	}
	if lookup.GetTimestamp() {
		answer.Timestamp = s.timestamps.Clock()
	}
	if lookup.GetSettings() {
		answer.Settings = s.settings
	}
	return answer
}
