package workflow

import (
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Snapshot freezes what is not in the rows. It has no chunk until there has been a run or a schedule.
func (s *State) Snapshot() iter.Seq[*wire.ShardChunk] {
	if s.serial == 0 && s.bytes == 0 {
		return fsm.Concat[*wire.ShardChunk]()
	}
	totals := &wire.RunTotals{Serial: s.serial, Bytes: s.bytes, FirstTimerMs: s.firstTimer, FirstEnding: s.firstEnding, Trash: s.trash, Parking: []byte(s.parking),
		Unsent: s.unsent, Schedules: s.schedules}
	for _, kind := range s.Types() {
		totals.Types = append(totals.Types, proto.CloneOf(s.types[kind]))
	}
	frozen := s.leases.Copy()
	leases := fsm.Batches(func(yield func(*wire.RunLease) bool) {
		frozen.Scan(func(name string, fence uint64) bool { return yield(&wire.RunLease{Name: name, Fence: fence}) })
	}, func(lease *wire.RunLease) int { return len(lease.GetName()) })
	return fsm.Concat(slices.Values([]*wire.ShardChunk{{Runs: totals}}),
		fsm.Map(leases, func(batch []*wire.RunLease) *wire.ShardChunk { return &wire.ShardChunk{Leases: batch} }))
}

// Restore takes its part of a chunk.
func (s *State) Restore(chunk *wire.ShardChunk) error {
	for _, lease := range chunk.GetLeases() {
		s.leases.Set(lease.GetName(), lease.GetFence())
	}
	totals := chunk.GetRuns()
	if totals == nil {
		return nil
	}
	s.serial, s.bytes, s.trash, s.parking = totals.GetSerial(), totals.GetBytes(), totals.GetTrash(), string(totals.GetParking())
	s.firstTimer, s.firstEnding, s.unsent, s.schedules = totals.GetFirstTimerMs(), totals.GetFirstEnding(), totals.GetUnsent(), totals.GetSchedules()
	for _, each := range totals.GetTypes() {
		if len(each.GetStates()) != len(api.WorkflowStates) {
			return fmt.Errorf("the count of the runs of %q is %w", each.GetType(), fsm.ErrUnreadable)
		}
		s.types[each.GetType()] = proto.CloneOf(each)
	}
	return nil
}
