package level1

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
		Header: &wire.CoordinatorChunk_Header{Now: int64(s.now), Commits: s.commits, ClusterConfig: s.clusterConfig, Roster: s.roster}}
	for _, participant := range slices.Sorted(maps.Keys(s.sweeps)) {
		first.Sweeps = append(first.Sweeps, s.sweeps[participant].Swept)
	}
	first.Bindings, first.Relays = s.Bindings(), s.relays
	audits, heuristics := s.audits.sorted(), s.heuristics.sorted()
	attempts := values(s.open.Copy(), s.decided.Copy(), s.overdue.Copy())
	names, requests := values(s.names.byExpiry.Copy()), s.requests.Snapshot()

	return s.withSagas(func(yield func(*wire.Chunk) bool) {
		emit := func(chunk *wire.CoordinatorChunk) bool {
			return yield(&wire.Chunk{Kind: &wire.Chunk_Coordinator{Coordinator: chunk}})
		}
		if !emit(first) {
			return
		}
		for batch := range fsm.Batches(attempts, func(a *wire.Attempt) int { return proto.Size(a) }) {
			if !emit(&wire.CoordinatorChunk{Attempts: batch}) {
				return
			}
		}
		for batch := range fsm.Batches(names, nameBytes) {
			if !emit(&wire.CoordinatorChunk{Names: batch}) {
				return
			}
		}
		auditBytes := func(*wire.Audit) int { return attemptBytes }
		for batch := range fsm.Batches(slices.Values(audits), auditBytes) {
			if !emit(&wire.CoordinatorChunk{Audits: batch}) {
				return
			}
		}
		for batch := range fsm.Batches(slices.Values(heuristics), auditBytes) {
			if !emit(&wire.CoordinatorChunk{Heuristics: batch}) {
				return
			}
		}
		for batch := range requests {
			if !emit(&wire.CoordinatorChunk{Requests: batch}) {
				return
			}
		}
	})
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
	return nil
}

func (s *State) restore(chunk *wire.CoordinatorChunk) error {
	if header := chunk.GetHeader(); header != nil {
		s.now, s.commits, s.clusterConfig = time.Duration(header.GetNow()), header.GetCommits(), header.GetClusterConfig()
		s.roster = header.GetRoster()
	}
	for _, attempt := range chunk.GetAttempts() {
		switch id, state := fsm.IDOf(attempt.GetId()), attempt.GetState(); {
		case state == wire.Attempt_OPEN:
			s.open.Set(id, attempt)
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
	for _, report := range chunk.GetSweeps() {
		s.noteSweep(report)
	}
	for _, binding := range chunk.GetBindings() {
		s.bind(binding)
	}
	s.relays = append(s.relays, chunk.GetRelays()...)
	s.audits.add(chunk.GetAudits()...)
	s.heuristics.add(chunk.GetHeuristics()...)
	s.requests.Restore(chunk.GetRequests())
	return s.sagas.Restore(chunk.GetSagas())
}
