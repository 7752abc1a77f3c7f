package handover

import (
	"bytes"
	"iter"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A piece ends at about so many rows or bytes, and a step at so many rows that it has looked at. The log waits meanwhile.
const (
	PieceRows  = 2048
	PieceBytes = 512 << 10
	StepRows   = 8192
)

// Rows yields the rows of some slots from a key on. The tables have the slot first, and are in order.
func Rows(store fsm.Store, tables []string, slots fsm.SlotSet, from string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, table := range tables {
			for first := uint32(0); first < fsm.Slots; first++ {
				if !slots.Has(first) {
					continue
				}
				end := first
				for slots.Has(end) {
					end++
				}
				if start, stop := max(from, fsm.SlotPrefix(table, first)), fsm.SlotPrefix(table, end); start < stop {
					for key, row := range store.Ascend(start, stop) {
						if !yield(key, row) {
							return
						}
					}
				}
				first = end
			}
		}
	}
}

// Fill copies the wanted rows into a piece. It returns the key at which to go on, or else the empty one.
func Fill(piece *wire.Piece, rows iter.Seq2[string, []byte], wanted func(key string, row []byte) bool) (next string) {
	size, looked := 0, 0
	for key, row := range rows {
		if looked++; looked > StepRows || len(piece.GetKeys()) >= PieceRows || size >= PieceBytes {
			return key
		}
		if wanted(key, row) {
			piece.Keys, piece.Values, size = append(piece.Keys, []byte(key)), append(piece.Values, bytes.Clone(row)), size+len(key)+len(row)
		}
	}
	return ""
}

// Sweep deletes a step's worth of the wanted rows through drop, and returns Cargo.Purge's cursor.
func Sweep(rows iter.Seq2[string, []byte], wanted func(key string, row []byte) bool, drop func(key string, row []byte)) (cursor []byte) {
	var some wire.Piece
	if next := Fill(&some, rows, wanted); next != "" {
		cursor = []byte(next)
	}
	for i, key := range some.GetKeys() {
		drop(string(key), some.GetValues()[i])
	}
	return cursor
}

// Every is for Fill and Sweep.
func Every(string, []byte) bool { return true }

// Batch picks the first slots whose rows are quick to copy, and at least one.
func Batch(store fsm.Store, tables []string, slots fsm.SlotSet) fsm.SlotSet {
	rows, size := 4*PieceRows, 4*PieceBytes
	return fsm.SlotsWhere(func(slot uint32) bool {
		if !slots.Has(slot) || rows <= 0 || size <= 0 {
			return false
		}
		for _, table := range tables {
			for _, row := range store.Ascend(fsm.SlotPrefix(table, slot), fsm.SlotPrefix(table, slot+1)) {
				if rows, size = rows-1, size-len(row); rows <= 0 || size <= 0 {
					break
				}
			}
		}
		return true
	})
}

// Stages is a pass that goes through several things in turn. Each adds to a piece, and reports whether it has more.
type Stages []func(*wire.Piece) (more bool)

// Next is Export.Next. Stages that have little share a piece.
func (s *Stages) Next() (*wire.Piece, bool, error) {
	piece := &wire.Piece{}
	for len(*s) > 0 && !(*s)[0](piece) {
		*s = (*s)[1:]
	}
	return piece, len(*s) > 0, nil
}

// RequestStage copies the outcomes that go with a move.
func RequestStage(move *wire.Move, requests fsm.Requests) func(*wire.Piece) bool {
	from := &fsm.ID{}
	return func(piece *wire.Piece) bool {
		piece.Requests, from = requests.Moving(move, *from)
		return from != nil
	}
}
