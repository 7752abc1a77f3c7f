package shard

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// Snapshot implements fsm.Machine.
func (s *State) Snapshot() iter.Seq[*wire.Chunk] {
	header := &wire.ShardChunk_Header{Now: int64(s.now), Version: s.data.version, TombstoneFloor: s.data.tombstoneFloor, LastEvent: s.outbox.last, Level: s.level}
	rows, items, events := s.data.rows.Snapshot(), fsm.Concat[*wire.Item](), fsm.Concat[*wire.Pending]()
	var past []*wire.ShardChunk
	if s.Level() == fsm.Level1 {
		header.Quota = s.limits.GetQuota()
		rows, items, events = fsm.Concat[*wire.Chunk](), decodeTable(rows, fsm.KeyTable, wireItem), decodeTable(rows, fsm.EventTable, wirePending)
	} else {
		header.Limits, header.Holding, past = s.limits, s.slots.Holding, s.freezePast()
		header.Totals = &wire.ShardChunk_Totals{KeyBytes: s.data.bytes, EventBytes: s.outbox.bytes, Events: s.outbox.count, FirstEvent: s.outbox.first}
	}
	tombstones, branches, finished, requests := s.data.tombstones.Copy(), s.sortedBranches(), s.finished.Copy(), s.requests.Snapshot()

	allItems := fsm.Concat(items, func(yield func(*wire.Item) bool) {
		tombstones.Scan(func(key string, version uint64) bool {
			return yield(&wire.Item{Key: key, Missing: true, Version: version})
		})
	})
	allEvents := fsm.Batches(events, func(pending *wire.Pending) int { return pending.GetEvent().Bytes() })
	allFinished := fsm.Map(finished.Keys(), fsm.BranchID.Wire)
	type chunk = wire.ShardChunk
	chunks := fsm.Concat(
		slices.Values([]*chunk{{Header: header}}),
		fsm.Map(fsm.Batches(allItems, ReadBytes), func(b []*wire.Item) *chunk { return &chunk{Items: b} }),
		fsm.Map(slices.Values(branches), func(b *branch) *chunk { return &chunk{Branches: []*wire.ShardChunk_Branch{b.wire()}} }),
		fsm.Map(fsm.Batches(allFinished, func(*wire.BranchId) int { return fsm.RecordBytes }), func(b []*wire.BranchId) *chunk { return &chunk{Finished: b} }),
		fsm.Map(requests, func(b []*wire.RequestRecord) *chunk { return &chunk{Requests: b} }),
		fsm.Map(allEvents, func(b []*wire.Pending) *chunk { return &chunk{Events: b} }),
		s.runs.Snapshot(),
		slices.Values(past),
	)
	return fsm.Concat(fsm.Map(chunks, func(c *chunk) *wire.Chunk { return &wire.Chunk{Kind: &wire.Chunk_Shard{Shard: c}} }), rows)
}

// freezePast copies what is in memory of the old versions.
func (s *State) freezePast() []*wire.ShardChunk {
	h := &s.data.history
	stored := &wire.ShardChunk_History{Clock: s.clock, Open: h.open, Horizon: h.horizon, Written: s.data.written, FirstBlock: h.first, LastBlock: h.last,
		FirstUntil: h.firstUntil, LastUntil: h.lastUntil, LastRecords: slices.Clone(h.lastRecords), Bytes: h.bytes, Deleted: h.deleted, Forgotten: h.forgotten}
	for _, k := range h.kept {
		stored.Kept = append(stored.Kept, &wire.ShardChunk_Kept{At: k.at, Since: int64(k.since)})
	}
	chunks := []*wire.ShardChunk{{History: stored}}
	for _, key := range slices.Sorted(maps.Keys(s.data.unsettled)) {
		u := s.data.unsettled[key]
		const chunkAdds = 1 << 15
		for adds := range slices.Chunk(u.adds, chunkAdds) {
			part := &wire.ShardChunk_Unsettled{Before: &wire.Item{Key: key, Missing: !u.found, Value: u.value}}
			for _, add := range adds {
				part.Timestamps, part.Deltas = append(part.Timestamps, add.at), append(part.Deltas, add.delta)
			}
			chunks = append(chunks, &wire.ShardChunk{Unsettled: part})
		}
	}
	return chunks
}

func (s *State) restorePast(chunk *wire.ShardChunk) error {
	if stored := chunk.GetHistory(); stored != nil {
		s.clock, s.data.written = stored.GetClock(), stored.GetWritten()
		s.data.history = history{rows: s.raised, open: stored.GetOpen(), horizon: stored.GetHorizon(), first: stored.GetFirstBlock(), last: stored.GetLastBlock(),
			firstUntil: stored.GetFirstUntil(), lastUntil: stored.GetLastUntil(), lastRecords: slices.Clone(stored.GetLastRecords()),
			bytes: stored.GetBytes(), deleted: stored.GetDeleted(), forgotten: stored.GetForgotten()}
		for _, k := range stored.GetKept() {
			s.data.history.kept = append(s.data.history.kept, kept{k.GetAt(), time.Duration(k.GetSince())})
		}
	}
	part := chunk.GetUnsettled()
	if len(part.GetTimestamps()) != len(part.GetDeltas()) {
		return fmt.Errorf("a run of adds is %w", fsm.ErrUnreadable)
	}
	for i, at := range part.GetTimestamps() {
		before := part.GetBefore()
		if s.data.unsettled[before.GetKey()] == nil {
			s.data.unsettled[before.GetKey()] = &unsettled{found: !before.GetMissing(), value: before.GetValue()}
		}
		u := s.data.unsettled[before.GetKey()]
		u.adds = append(u.adds, timedAdd{at, part.GetDeltas()[i]})
		s.data.unsettledAdds++
	}
	return nil
}

// decodeTable yields one table's rows as level 1 has them in its snapshots.
func decodeTable[T any](rows iter.Seq[*wire.Chunk], table string, decode func(key string, row []byte) T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for key, row := range fsm.RowsOf(rows) {
			if key, within := strings.CutPrefix(key, table); within && !yield(decode(key, row)) {
				return
			}
		}
	}
}

func wireItem(key string, row []byte) *wire.Item {
	it, _ := itemOf(row)
	return &wire.Item{Key: key, Value: it.value, Version: it.version}
}

func wirePending(_ string, row []byte) *wire.Pending {
	pending, _ := pendingOf(row)
	return pending
}

// Restore implements fsm.Machine.
func (s *State) Restore(chunks iter.Seq[*wire.Chunk]) (err error) {
	s.raised.Reset()
	s.reset(s.raised)
	for chunk := range chunks {
		switch {
		case chunk.GetShard() != nil:
			err = s.restore(chunk.GetShard())
		case chunk.GetRows() != nil && s.Level() > fsm.Level1:
			err = fsm.RestoreRows(s.raised, chunk.GetRows(), readable)
		default:
			err = fmt.Errorf("a chunk of a shard's snapshot is %w", fsm.ErrUnreadable)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readable(key string, row []byte) (ok bool) {
	switch key[:1] {
	case fsm.KeyTable:
		_, ok = itemOf(row)
		return ok
	case fsm.DeletedTable:
		first, _ := links(row).first()
		return first.address != 0
	case fsm.UndoTable:
		return len(key) == len(blockKey(0)) && readableBlock(row)
	case fsm.EventTable:
		pending, ok := pendingOf(row)
		return ok && key == eventKey(pending.GetSequence())
	default:
		return workflow.Readable(key, row)
	}
}

func (s *State) restore(chunk *wire.ShardChunk) error {
	if header := chunk.GetHeader(); header != nil {
		if err := s.raise(header.GetLevel()); err != nil {
			return err
		}
		totals := header.GetTotals()
		s.slots.Holding = header.GetHolding()
		s.now, s.limits = time.Duration(header.GetNow()), cmp.Or(header.GetLimits(), &wire.Limits{Quota: header.GetQuota()})
		s.data.version, s.data.tombstoneFloor, s.data.bytes = header.GetVersion(), header.GetTombstoneFloor(), totals.GetKeyBytes()
		s.outbox = outbox{s.outbox.rows, header.GetLastEvent(), totals.GetFirstEvent(), totals.GetEvents(), totals.GetEventBytes()}
	}
	for _, pending := range chunk.GetEvents() {
		s.outbox.set(pending)
	}
	for _, it := range chunk.GetItems() {
		s.data.exhume(it.GetKey())
		if it.GetMissing() {
			s.data.bury(tombstone{it.GetVersion(), it.GetKey()})
		} else {
			s.data.set(it.GetKey(), item{value: it.GetValue(), version: it.GetVersion()}, 0)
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
	return cmp.Or(s.restorePast(chunk), s.runs.Restore(chunk))
}

func (b *branch) wire() *wire.ShardChunk_Branch {
	stored := &wire.ShardChunk_Branch{Id: b.id.Wire(), Age: int64(b.age), Proposal: b.proposal, Writes: b.writes, Events: b.events, Runs: b.runs}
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
	b := &branch{id: fsm.BranchIDOf(stored.GetId()), age: time.Duration(stored.GetAge()), proposal: stored.GetProposal(),
		writes: stored.GetWrites(), events: stored.GetEvents(), runs: stored.GetRuns()}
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
