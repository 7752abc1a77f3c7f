package shard

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Snapshot implements fsm.Machine.
func (s *State) Snapshot() iter.Seq[*wire.Chunk] {
	header := &wire.ShardChunk_Header{
		Now: int64(s.now), Quota: s.quota, Version: s.data.version, TombstoneFloor: s.data.tombstoneFloor, LastEvent: s.outbox.last, Level: s.level}
	items, tombstones := s.data.items.Copy(), s.data.tombstones.Copy()
	branches, finished, requests := s.sortedBranches(), s.finished.Copy(), s.requests.Snapshot()

	allItems := func(yield func(*wire.Item) bool) {
		more := true
		items.Scan(func(key string, it item) bool {
			more = yield(&wire.Item{Key: key, Value: it.value, Version: it.version})
			return more
		})
		tombstones.Scan(func(key string, version uint64) bool {
			return more && yield(&wire.Item{Key: key, Missing: true, Version: version})
		})
	}
	allFinished := fsm.Map(finished.Keys(), fsm.BranchID.Wire)
	type chunk = wire.ShardChunk
	chunks := fsm.Concat(
		slices.Values([]*chunk{{Header: header}}),
		fsm.Map(fsm.Batches(allItems, ReadBytes), func(b []*wire.Item) *chunk { return &chunk{Items: b} }),
		fsm.Map(slices.Values(branches), func(b *branch) *chunk { return &chunk{Branches: []*wire.ShardChunk_Branch{b.wire()}} }),
		fsm.Map(fsm.Batches(allFinished, func(*wire.BranchId) int { return fsm.RecordBytes }), func(b []*wire.BranchId) *chunk { return &chunk{Finished: b} }),
		fsm.Map(requests, func(b []*wire.RequestRecord) *chunk { return &chunk{Requests: b} }),
		fsm.Map(s.outbox.snapshot(), func(b []*wire.Pending) *chunk { return &chunk{Events: b} }),
	)
	return fsm.Map(chunks, func(c *chunk) *wire.Chunk { return &wire.Chunk{Kind: &wire.Chunk_Shard{Shard: c}} })
}

// Restore implements fsm.Machine.
func (s *State) Restore(chunks iter.Seq[*wire.Chunk]) error {
	*s = *New()
	for chunk := range chunks {
		if chunk.GetShard() == nil {
			return fmt.Errorf("a chunk of a shard's snapshot is %w", fsm.ErrUnreadable)
		}
		if err := s.restore(chunk.GetShard()); err != nil {
			return err
		}
	}
	return nil
}

func (s *State) restore(chunk *wire.ShardChunk) error {
	if header := chunk.GetHeader(); header != nil {
		s.now, s.quota = time.Duration(header.GetNow()), header.GetQuota()
		s.data.version, s.data.tombstoneFloor = header.GetVersion(), header.GetTombstoneFloor()
		s.outbox.last = header.GetLastEvent()
		if err := s.raise(header.GetLevel()); err != nil {
			return err
		}
	}
	for _, pending := range chunk.GetEvents() {
		s.outbox.set(pending)
	}
	for _, it := range chunk.GetItems() {
		s.data.exhume(it.GetKey())
		if it.GetMissing() {
			s.data.bury(tombstone{it.GetVersion(), it.GetKey()})
		} else {
			s.data.set(it.GetKey(), item{it.GetValue(), it.GetVersion()})
		}
	}
	for _, stored := range chunk.GetBranches() {
		b, err := branchOf(stored)
		if err != nil {
			return err
		}
		s.stage(b)
	}
	for _, id := range chunk.GetFinished() {
		s.finished.Set(fsm.BranchIDOf(id), struct{}{})
	}
	s.requests.Restore(chunk.GetRequests())
	return nil
}

func (b *branch) wire() *wire.ShardChunk_Branch {
	stored := &wire.ShardChunk_Branch{Id: b.id.Wire(), Age: int64(b.age), Writes: b.writes, Events: b.events}
	for _, l := range b.locks.keys {
		each := &wire.ShardChunk_Lock{Key: l.key, Mode: uint32(l.mode)}
		if l.mode == modeAdd {
			each.Delta, each.Low, each.High = l.escrow.delta, l.escrow.low, l.escrow.high
		}
		stored.Locks = append(stored.Locks, each)
	}
	for _, prefix := range b.locks.prefixes {
		stored.Locks = append(stored.Locks, &wire.ShardChunk_Lock{Key: prefix, Mode: uint32(modePrefix)})
	}
	return stored
}

func branchOf(stored *wire.ShardChunk_Branch) (*branch, error) {
	b := &branch{id: fsm.BranchIDOf(stored.GetId()), age: time.Duration(stored.GetAge()), writes: stored.GetWrites(), events: stored.GetEvents()}
	for _, l := range stored.GetLocks() {
		switch m := mode(l.GetMode()); m {
		case modePrefix:
			b.locks.prefixes = append(b.locks.prefixes, l.GetKey())
		case modeShared, modeAdd, modeExclusive:
			b.locks.keys = append(b.locks.keys, lock{l.GetKey(), m, escrow{l.GetDelta(), l.GetLow(), l.GetHigh()}})
		default:
			return nil, fmt.Errorf("lock mode %d is %w", m, fsm.ErrUnreadable)
		}
	}
	return b, nil
}
