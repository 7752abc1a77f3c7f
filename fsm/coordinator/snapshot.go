package coordinator

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Snapshot implements fsm.Machine.
func (s *State) Snapshot() iter.Seq[*wire.Chunk] {
	first := &wire.CoordinatorChunk{
		Header: &wire.CoordinatorChunk_Header{Now: int64(s.now), Commits: s.commits, Charter: s.charter, Roster: s.roster}}
	for _, participant := range slices.Sorted(maps.Keys(s.sweeps)) {
		first.Sweeps = append(first.Sweeps, s.sweeps[participant].Swept)
	}
	first.Bindings, first.Relays = s.Bindings(), s.relays
	var due, confirmed []audits
	for _, name := range slices.Sorted(maps.Keys(s.resources)) {
		r := s.resources[name]
		first.Primaries, due, confirmed = append(first.Primaries, r.primary), append(due, r.due.Copy()), append(confirmed, r.confirmed.Copy())
	}
	heuristics := values(s.heuristics.Copy())
	attempts := values(s.open.Copy(), s.decided.Copy(), s.overdue.Copy())
	names, failures, requests := values(s.names.byExpiry.Copy()), values(s.failures.byExpiry.Copy()), s.requests.Snapshot()

	return s.withSagas(func(yield func(*wire.Chunk) bool) {
		type chunk = wire.CoordinatorChunk
		emit := func(c *chunk) bool { return yield(&wire.Chunk{Kind: &wire.Chunk_Coordinator{Coordinator: c}}) }
		auditSize := func(*wire.Audit) int { return auditBytes }
		_ = emit(first) &&
			every(fsm.Batches(attempts, func(a *wire.Attempt) int { return proto.Size(a) }), func(b []*wire.Attempt) bool { return emit(&chunk{Attempts: b}) }) &&
			every(fsm.Batches(names, nameBytes), func(b []*wire.NameRecord) bool { return emit(&chunk{Names: b}) }) &&
			every(fsm.Batches(failures, failureBytes), func(b []*wire.NameRecord) bool { return emit(&chunk{Failures: b}) }) &&
			every(fsm.Batches(values(due...), auditSize), func(b []*wire.Audit) bool { return emit(&chunk{Audits: b}) }) &&
			every(fsm.Batches(values(confirmed...), auditSize), func(b []*wire.Audit) bool { return emit(&chunk{Confirmed: b}) }) &&
			every(fsm.Batches(heuristics, auditSize), func(b []*wire.Audit) bool { return emit(&chunk{Heuristics: b}) }) &&
			every(requests, func(b []*wire.RequestRecord) bool { return emit(&chunk{Requests: b}) })
	})
}

// every reports whether all batches were taken.
func every[T any](batches iter.Seq[T], take func(T) bool) bool {
	for batch := range batches {
		if !take(batch) {
			return false
		}
	}
	return true
}

func values[K fsm.Expiring[K], V any](memories ...fsm.Memory[K, V]) iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, memory := range memories {
			for _, value := range memory.All() {
				if !yield(value) {
					return
				}
			}
		}
	}
}

// Restore implements fsm.Machine.
func (s *State) Restore(chunks iter.Seq[*wire.Chunk]) error {
	*s = *New()
	for chunk := range chunks {
		if chunk.GetCoordinator() == nil {
			return fmt.Errorf("a chunk of the coordinator's snapshot is %w", fsm.ErrUnreadable)
		}
		if err := s.restore(chunk.GetCoordinator()); err != nil {
			return err
		}
	}
	return fsm.CheckLevel(s.roster.GetLevel())
}

func (s *State) restore(chunk *wire.CoordinatorChunk) error {
	if header := chunk.GetHeader(); header != nil {
		s.now, s.commits, s.charter = time.Duration(header.GetNow()), header.GetCommits(), header.GetCharter()
		s.roster = header.GetRoster()
	}
	for _, attempt := range chunk.GetAttempts() {
		switch id, state := fsm.IDOf(attempt.GetId()), attempt.GetState(); {
		case state == wire.Attempt_OPEN:
			s.open.Set(id, attempt)
			s.openNames.add(attempt)
		case state != wire.Attempt_COMMITTED && state != wire.Attempt_ABORTED:
			return fmt.Errorf("attempt state %d is %w", state, fsm.ErrUnreadable)
		case id.Expired(s.now):
			s.overdue.Set(id, attempt)
		default:
			s.decided.Set(id, attempt)
		}
	}
	for _, record := range chunk.GetNames() {
		s.names.add(record)
	}
	for _, record := range chunk.GetFailures() {
		s.failures.add(record)
	}
	for _, report := range chunk.GetSweeps() {
		s.noteSweep(report)
	}
	for _, binding := range chunk.GetBindings() {
		s.bind(binding)
	}
	s.relays = append(s.relays, chunk.GetRelays()...)
	s.restoreResources(chunk)
	s.requests.Restore(chunk.GetRequests())
	return s.sagas.Restore(chunk.GetSagas())
}

func (s *State) restoreResources(chunk *wire.CoordinatorChunk) {
	for _, primary := range chunk.GetPrimaries() {
		s.resource(primary.GetResource()).primary = primary
	}
	for _, audit := range chunk.GetAudits() {
		s.resource(audit.GetResource()).due.Set(branchOf(audit), audit)
	}
	for _, audit := range chunk.GetConfirmed() {
		s.resource(audit.GetResource()).confirmed.Set(branchOf(audit), audit)
	}
	for _, audit := range chunk.GetHeuristics() {
		s.heuristics.Set(keyOf(audit), audit)
	}
}
