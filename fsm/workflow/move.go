package workflow

import (
	"cmp"
	"slices"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/wire"
)

// A slot's own rows move as they are, and are inert until it is activated. The indexes and counts
// that lead to them are each shard's own: the giver takes them down, and the receiver makes them anew.

// slotTables are those that have the slot first, in order. The trash stays behind.
var slotTables = []string{fsm.GateTable, fsm.WaiterTable, fsm.HistoryTable, fsm.InboxTable, fsm.ArrivalTable, fsm.DefinitionTable, fsm.RunTable}

const slotPrefixBytes = 3

// sender names the run or gate on whose shard a turn waits to be sent.
func sender(turn *wire.Turn) string {
	if turn.GetKind() == wire.Turn_GRANT {
		return turn.GetGate()
	}
	return turn.GetRun()
}

// ChangeName is the name whose slot a staged change lies in.
func ChangeName(change *wire.RunChange) string {
	return cmp.Or(change.GetRun().GetWorkflow().GetName(), change.GetOp().GetOperation().GetName())
}

// Batch implements handover.Cargo.
func (s *State) Batch(slots fsm.SlotSet) fsm.SlotSet {
	return handover.Batch(s.rows, slotTables, slots)
}

// strays is the stage for a table of schedules or unsent turns, which are few and not in the order of their slots.
func (s *State) strays(table string, slots fsm.SlotSet) func(*wire.Piece) bool {
	from := table
	return func(piece *wire.Piece) bool {
		before := len(piece.GetKeys())
		from = handover.Fill(piece, s.rows.Ascend(from, fsm.After(table)), func(key string, row []byte) bool { return slots.Has(straySlot(key, row)) })
		for i := before; i < len(piece.GetKeys()); i++ {
			key := string(piece.GetKeys()[i])
			piece.Keys[i] = []byte(fsm.SlotPrefix(fsm.ArrivalTable, straySlot(key, piece.GetValues()[i])) + key)
		}
		return from != ""
	}
}

func straySlot(key string, row []byte) uint32 {
	if name, isSchedule := strings.CutPrefix(key, fsm.ScheduleTable); isSchedule {
		return fsm.Slot(name)
	}
	return fsm.Slot(sender(decode[wire.Turn](row)))
}

// Export reads frozen slots.
func (s *State) Export(slots fsm.SlotSet) handover.Stages {
	from := ""
	live := func(key string, _ []byte) bool {
		return s.trash == 0 || key[:1] != fsm.HistoryTable || s.rows.Get(fsm.TrashTable+key[1:slotPrefixBytes+numberBytes]) == nil
	}
	return handover.Stages{func(piece *wire.Piece) bool {
		from = handover.Fill(piece, handover.Rows(s.rows, slotTables, slots, from), live)
		return from != ""
	}, s.strays(fsm.ScheduleTable, slots), s.strays(fsm.UnsentTable, slots)}
}

// Load implements handover.Cargo.
func (s *State) Load(piece *wire.Piece) {
	for i, key := range piece.GetKeys() {
		s.rows.Set(string(key), piece.GetValues()[i])
	}
}

func (s *State) runsIn(slots fsm.SlotSet) (runs []stored) {
	for _, row := range handover.Rows(s.rows, []string{fsm.RunTable}, slots, "") {
		runs = append(runs, stored{decode[wire.Run](row), len(row)})
	}
	return runs
}

func (s *State) gateBytes(slots fsm.SlotSet) (bytes int64) {
	for key, row := range handover.Rows(s.rows, []string{fsm.GateTable, fsm.WaiterTable}, slots, "") {
		bytes += int64(rowOverhead + len(key) + len(row))
	}
	return bytes
}

// Release implements handover.Cargo, and returns the last serial number.
func (s *State) Release(slots fsm.SlotSet) (serial uint64) {
	for _, each := range s.runsIn(slots) {
		s.put(each, nil)
	}
	s.bytes -= s.gateBytes(slots)
	var strays []string
	for _, table := range [...]string{fsm.ScheduleTable, fsm.UnsentTable} {
		for key, row := range s.rows.Ascend(table, fsm.After(table)) {
			if slots.Has(straySlot(key, row)) {
				strays = append(strays, key)
			}
		}
	}
	for _, key := range strays {
		if name, isSchedule := strings.CutPrefix(key, fsm.ScheduleTable); isSchedule {
			s.setSchedule(name, nil)
		} else {
			s.set(key, nil)
			s.unsent--
		}
	}
	return s.serial
}

// Activate implements handover.Cargo. Every run gets a greater serial number than the giver has given, which ends its lease.
// What has come in a cluster that this one was restored from is parked, as by ParkAll.
func (s *State) Activate(slots fsm.SlotSet, serial uint64, restored bool) {
	s.serial, s.bytes = max(s.serial, serial), s.bytes+s.gateBytes(slots)
	runs := s.runsIn(slots)
	slices.SortFunc(runs, func(a, b stored) int { return cmp.Compare(a.run.GetSerial(), b.run.GetSerial()) }) // the order of the queues
	for _, each := range runs {
		if restored {
			park(each.run)
		}
		if p := each.run.GetSaga().GetProgress(); p != nil {
			if p.Turn = 0; p.GetDue() {
				p.LeaderTerm = 0 // the giver's runner may have made the try
			}
		} else if each.run.GetPhase() == wire.Run_LEASED {
			each.run.Phase = wire.Run_READY
		}
		s.put(stored{}, each.run)
	}
	var keys []string
	for key := range handover.Rows(s.rows, []string{fsm.ArrivalTable}, slots, "") {
		keys = append(keys, key)
	}
	for _, key := range keys {
		row := s.rows.Get(key)
		if name, isSchedule := strings.CutPrefix(key[slotPrefixBytes:], fsm.ScheduleTable); isSchedule {
			schedule := decode[api.Schedule](row)
			if restored {
				pause(schedule)
			}
			s.setSchedule(name, schedule)
		} else {
			turn := decode[wire.Turn](row)
			s.send(turn.GetKind(), turn)
		}
		s.rows.Set(key, nil)
	}
}

// Purge implements handover.Cargo.
func (s *State) Purge(litter *wire.Holding_Litter) []byte {
	return handover.Sweep(handover.Rows(s.rows, slotTables, litter.GetSlots(), string(litter.GetCursor())), handover.Every, func(key string, _ []byte) { s.rows.Set(key, nil) })
}
