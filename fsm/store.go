package fsm

import (
	"fmt"
	"iter"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

// Store is an ordered map for the part of a machine's state that grows with the data: its rows. A node's
// is on disk. That one stops its replica if it cannot read, so that a machine has no errors to handle.
//
// A row's value is never empty, and never changed once it is set. Readers may run together, but not beside
// Set, Snapshot or Reset.
type Store interface {
	// Get returns nil if there is no such row.
	Get(key string) []byte
	// Set stores a row, or deletes it if the value is nil.
	Set(key string, value []byte)
	// Ascend yields the rows from one key up to another, which is left out. A value
	// is lent only until the next, and no row may be set meanwhile.
	Ascend(from, to string) iter.Seq2[string, []byte]
	// Snapshot freezes the rows that are in memory, in time that does not grow with them.
	Snapshot() iter.Seq[*wire.Chunk]
	// Reset empties the store, for a Restore.
	Reset()
}

// The first byte of a row's key is its table.
//
// A shard's keys are in their own order, with their latest version, so that a prefix is one seek. Older versions
// are in tables of their own, where no read of the present meets them. A name has its slot first, so that a slot is one range.
const (
	// KeyTable is a shard's: the key; its version, the links to its old values, and its value.
	KeyTable = "k"
	// DeletedTable has the keys that a snapshot may still find, and the present lacks; their links.
	DeletedTable = "f"
	// UndoTable has a block's number; the timestamp from which none of its records is needed, and those.
	UndoTable = "v"
	// EventTable is a shard's outbox: the sequence number; a wire.Pending.
	EventTable = "e"
	// NameTable is the coordinator's: a name's slot and hash; the second of its outcome and a wire.UsedName.
	NameTable = "n"
	// ReplyTable has the same keys, and the reply of a name that keeps one.
	ReplyTable = "r"
	// SecondTable has a second; the count and the bytes of the names that were consumed in it.
	SecondTable = "t"

	// The rest are a shard's, for workflows. Those that are no index have the slot first.

	// RunTable has a run's slot and name; a wire.Run.
	RunTable = "w"
	// HistoryTable has a slot, a history's serial number and a record's number; a wire.RunEvents.
	HistoryTable = "h"
	// InboxTable has a run's slot and name, and a message's number; an api.WorkflowEvent.
	InboxTable = "i"
	// QueueTable has whether a run has diverged, its type and its serial number; its name.
	QueueTable = "q"
	// TimerTable has the time at which a run wakes, and its name; one byte.
	TimerTable = "d"
	// EndingTable has the cluster time at which a run ended, and its name; one byte.
	EndingTable = "z"
	// StateTable has a run's state, type, start and name; one byte.
	StateTable = "y"
	// LabelTable has a label, and a run's start and name; one byte.
	LabelTable = "l"
	// TrashTable has the slot and serial number of a history that no run has; how many of its records are left.
	TrashTable = "g"
	// GateTable has a gate's slot and name; a wire.Gate.
	GateTable = "a"
	// WaiterTable has a gate's slot and name, and a waiter's number; a wire.Turn.
	WaiterTable = "b"
	// UnsentTable has a serial number; a wire.Turn that this shard has yet to send.
	UnsentTable = "u"
	// ScheduleTable has a schedule's name; an api.Schedule.
	ScheduleTable = "c"
	// DefinitionTable has the slot and name of a saga's run that has work left; a wire.SagaStart.
	DefinitionTable = "p"
	// AlarmTable has the next cluster time that such a run waits for, or else its expiry, and its name; one byte.
	AlarmTable = "x"
	// SagaTable has a saga's state and name; one byte.
	SagaTable = "s"
	// SagaLabelTable has a label and a saga's name; one byte.
	SagaLabelTable = "m"
	// ArrivalTable has a slot, and the key of a schedule or an unsent turn that has come ahead of it; that row.
	ArrivalTable = "j"
)

// After returns the least key behind all that have a prefix, which must begin with a table.
func After(prefix string) string {
	end := []byte(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return string(end)
}

// Pack appends a message to a row's value. All of it has come from the log, and so encodes.
func Pack(row []byte, message proto.Message) []byte {
	row, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend(row, message)
	if err != nil {
		panic(fmt.Sprintf("a %T does not encode: %v", message, err))
	}
	return row
}

// MemoryStore is a Store with all its rows in memory.
type MemoryStore struct{ rows *btree.Map[string, []byte] }

// NewMemoryStore returns an empty store.
func NewMemoryStore() *MemoryStore { return &MemoryStore{btree.NewMap[string, []byte](0)} }

// Get implements Store.
func (m *MemoryStore) Get(key string) []byte {
	value, _ := m.rows.Get(key)
	return value
}

// Set implements Store.
func (m *MemoryStore) Set(key string, value []byte) {
	if value == nil {
		m.rows.Delete(key)
	} else {
		m.rows.Set(key, value)
	}
}

// Ascend implements Store.
func (m *MemoryStore) Ascend(from, to string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		m.rows.Ascend(from, func(key string, value []byte) bool { return key < to && yield(key, value) })
	}
}

// Snapshot implements Store.
func (m *MemoryStore) Snapshot() iter.Seq[*wire.Chunk] { return RowChunks(m.rows.Copy().Scan, 0) }

// Reset implements Store.
func (m *MemoryStore) Reset() { m.rows = btree.NewMap[string, []byte](0) }

// RowChunks puts rows, whose values are its to keep, into chunks. See wire.Rows for since. Unless that is 0, there is a chunk even with no rows.
func RowChunks(rows iter.Seq2[string, []byte], since uint64) iter.Seq[*wire.Chunk] {
	return func(yield func(*wire.Chunk) bool) {
		run, bytes := &wire.Rows{Since: since}, 0
		for key, value := range rows {
			if len(run.Keys) == chunkRecords || bytes >= chunkBytes {
				if !yield(&wire.Chunk{Kind: &wire.Chunk_Rows{Rows: run}}) {
					return
				}
				run, bytes = &wire.Rows{Since: since}, 0
			}
			run.Keys, run.Values, bytes = append(run.Keys, []byte(key)), append(run.Values, value), bytes+len(key)+len(value)
		}
		if len(run.Keys) > 0 || since != 0 {
			yield(&wire.Chunk{Kind: &wire.Chunk_Rows{Rows: run}})
		}
	}
}

// RowsOf yields the rows in chunks that RowChunks made. A deletion's value is nil.
func RowsOf(chunks iter.Seq[*wire.Chunk]) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for chunk := range chunks {
			for i, key := range chunk.GetRows().GetKeys() {
				value := chunk.GetRows().GetValues()[i]
				if len(value) == 0 {
					value = nil
				}
				if !yield(string(key), value) {
					return
				}
			}
		}
	}
}

// RestoreRows stores a chunk of a whole snapshot, if the machine can read each of its rows.
func RestoreRows(store Store, rows *wire.Rows, readable func(key string, value []byte) bool) error {
	if rows.GetSince() != 0 || len(rows.GetKeys()) != len(rows.GetValues()) {
		return fmt.Errorf("a run of rows is %w", ErrUnreadable)
	}
	for i, key := range rows.GetKeys() {
		value := rows.GetValues()[i]
		if len(key) == 0 || len(value) == 0 || !readable(string(key), value) {
			return fmt.Errorf("the row %.40q is %w", key, ErrUnreadable)
		}
		store.Set(string(key), value)
	}
	return nil
}
