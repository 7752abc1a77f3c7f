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

// Snapshot freezes what is not in the rows. It has no chunk until there has been a run, a schedule or a runner.
func (s *State) Snapshot() iter.Seq[*wire.ShardChunk] {
	if s.serial == 0 && s.bytes == 0 && s.runner == 0 {
		return fsm.Concat[*wire.ShardChunk]()
	}
	totals := &wire.RunTotals{Serial: s.serial, Bytes: s.bytes, FirstTimerMs: s.firstTimer, FirstEnding: s.firstEnding, Trash: s.trash, Parking: []byte(s.parking),
		Unsent: s.unsent, Schedules: s.schedules, Sagas: proto.CloneOf(s.sagas), FirstAlarm: s.firstAlarm, Runner: s.runner}
	for _, kind := range s.Types() {
		totals.Types = append(totals.Types, proto.CloneOf(s.types[kind]))
	}
	frozen, calls := s.leases.Copy(), s.calls.Copy()
	leases := fsm.Batches(fsm.Concat(func(yield func(*wire.RunLease) bool) {
		frozen.Scan(func(name string, fence uint64) bool { return yield(&wire.RunLease{Name: name, Fence: fence}) })
	}, func(yield func(*wire.RunLease) bool) {
		calls.Scan(func(fence uint64, name string) bool { return yield(&wire.RunLease{Name: name, Fence: fence}) })
	}), func(lease *wire.RunLease) int { return len(lease.GetName()) })
	return fsm.Concat(slices.Values([]*wire.ShardChunk{{Runs: totals}}),
		fsm.Map(leases, func(batch []*wire.RunLease) *wire.ShardChunk { return &wire.ShardChunk{Leases: batch} }))
}

// Restore takes its part of a chunk.
func (s *State) Restore(chunk *wire.ShardChunk) error {
	for _, lease := range chunk.GetLeases() {
		s.addLease(lease.GetName(), lease.GetFence())
	}
	totals := chunk.GetRuns()
	if totals == nil {
		return nil
	}
	s.serial, s.bytes, s.trash, s.parking = totals.GetSerial(), totals.GetBytes(), totals.GetTrash(), string(totals.GetParking())
	s.firstTimer, s.firstEnding, s.unsent, s.schedules = totals.GetFirstTimerMs(), totals.GetFirstEnding(), totals.GetUnsent(), totals.GetSchedules()
	s.sagas, s.firstAlarm, s.runner = proto.CloneOf(totals.GetSagas()), totals.GetFirstAlarm(), totals.GetRunner()
	for _, each := range append(slices.Clip(totals.GetTypes()), s.sagas) {
		if len(each.GetStates()) != len(api.WorkflowStates) {
			return fmt.Errorf("the count of the runs of %q is %w", each.GetType(), fsm.ErrUnreadable)
		}
	}
	for _, each := range totals.GetTypes() {
		s.types[each.GetType()] = proto.CloneOf(each)
	}
	return nil
}
