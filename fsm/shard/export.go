package shard

import (
	"bytes"
	"maps"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/internal/wire"
)

// Keys are in their own order, so finding a slot's takes a look at them all. A first pass does that while they are
// served, and each further pass sends what has changed during the one before. Only the last needs them frozen.

// changes is the keys of a move that have changed since a pass began. It is the leader's, and no part of the replicated state.
type changes struct {
	slots fsm.SlotSet
	keys  map[string]struct{}
	// revived has those that have left the deleted keys while the first pass looks for them, and is nil otherwise.
	revived map[string]struct{}
}

func (c *changes) noteRevived(key string) {
	if c != nil && c.revived != nil && c.slots.Has(fsm.Slot(key)) {
		c.revived[key] = struct{}{}
	}
}

func (c *changes) note(key string) {
	if c != nil && c.slots.Has(fsm.Slot(key)) {
		c.keys[key] = struct{}{}
	}
}

// export implements handover.Export.
type export struct {
	handover.Stages
	shard   *State
	move    *wire.Move
	changes *changes
	begun   bool
	// The receiver has every version up to sent. It will have those up to settled when this pass is over.
	sent, settled uint64
	nextEvent     int64
	// The keys in hand. The first goes on from a timestamp.
	keys   []string
	resume uint64
}

func (c cargo) Export(move *wire.Move) handover.Export {
	e := &export{shard: c.State, move: move, changes: &changes{keys: map[string]struct{}{}}}
	if c.data.changes = e.changes; move.GetKind() == wire.SlotKind_KEYS {
		e.changes.slots = move.GetSlots()
	}
	return e
}

func (e *export) Close() {
	if e.shard.data.changes == e.changes {
		e.shard.data.changes = nil
	}
}

func (e *export) Next() (*wire.Piece, bool, error) {
	if e.shard.data.changes != e.changes {
		return nil, false, handover.ErrReplaced
	}
	piece, more, err := e.Stages.Next()
	if e.move.GetKind() == wire.SlotKind_KEYS {
		piece.Retention = e.shard.kept()
	}
	return piece, more, err
}

func (e *export) Pass(last bool) (worthwhile bool) {
	s := e.shard
	if e.move.GetKind() == wire.SlotKind_RUNS {
		e.Stages = append(s.runs.Export(e.move.GetSlots()), handover.RequestStage(e.move, s.requests))
		return false
	}
	// An event that is delivered after it was copied goes out again, so a short backlog waits for the last pass.
	backlog := s.outbox.last-max(e.nextEvent, s.outbox.first) > handover.PieceRows && s.outbox.count > handover.PieceRows
	if e.begun && !last && len(e.changes.keys) <= handover.PieceRows && !backlog {
		return false
	}
	e.sent, e.settled = e.settled, s.clock
	for _, b := range s.branches {
		e.settled = max(1, min(e.settled, b.proposal-1))
	}
	e.keys, e.changes.keys = slices.Sorted(maps.Keys(e.changes.keys)), map[string]struct{}{}
	if e.Stages = (handover.Stages{e.versions}); !e.begun {
		e.begun, e.keys, e.Stages = true, nil, handover.Stages{e.table(fsm.KeyTable), e.table(fsm.DeletedTable), e.revived}
		e.changes.revived = map[string]struct{}{}
	}
	if last || backlog {
		e.Stages = append(e.Stages, e.events)
	}
	if last {
		e.Stages = append(e.Stages, handover.RequestStage(e.move, s.requests))
	}
	return true
}

// table is the stage for all of the move's keys in a table.
func (e *export) table(table string) func(*wire.Piece) bool {
	from := table
	return func(piece *wire.Piece) bool {
		if len(e.keys) == 0 {
			looked, start := 0, from
			from = ""
			for key := range e.shard.data.rows.Ascend(start, fsm.After(table)) {
				if looked++; looked > handover.StepRows || len(e.keys) == handover.PieceRows {
					from = key
					break
				}
				if e.changes.slots.Has(fsm.Slot(key[len(table):])) {
					e.keys = append(e.keys, key[len(table):])
				}
			}
		}
		return e.versions(piece) || from != ""
	}
}

// revived is the stage for keys that may have been in neither table when the pass came by. Later passes would leave their past out.
func (e *export) revived(piece *wire.Piece) (more bool) {
	if e.changes.revived != nil {
		e.keys, e.changes.revived = slices.Sorted(maps.Keys(e.changes.revived)), nil
	}
	return e.versions(piece)
}

// versions sends each key in hand as it was when the receiver last knew all, and every version since.
func (e *export) versions(piece *wire.Piece) (more bool) {
	d, size := &e.shard.data, 0
	for ; len(e.keys) > 0; e.keys, e.resume = e.keys[1:], 0 {
		key := e.keys[0]
		it, found := d.get(key)
		head := state{found, it.value, it.links}
		if u := d.unsettled[key]; u != nil {
			head.found, head.value = u.found, u.value
		} else if !found {
			head.links = d.history.buried(key)
		}
		for e.resume = max(e.resume, e.sent, d.history.horizon); ; {
			if len(piece.GetVersions()) >= handover.PieceRows || size >= handover.PieceBytes {
				return true
			}
			was, until, _ := d.history.at(head, e.resume)
			if was.found || len(was.links) > 0 || e.sent != 0 { // in the first pass, a key needs no word of the time before it
				piece.Versions = append(piece.Versions, &wire.Piece_Version{Key: key, Value: bytes.Clone(was.value), Missing: !was.found, Version: it.version, At: e.resume})
			}
			if size, e.resume = size+len(key)+len(was.value), until; until == 0 {
				break
			}
		}
	}
	return false
}

func (e *export) events(piece *wire.Piece) (more bool) {
	size, looked := 0, 0
	for pending := range e.shard.outbox.from(e.nextEvent) {
		if looked++; looked > handover.PieceRows || size >= handover.PieceBytes {
			return true
		}
		if e.nextEvent = pending.GetSequence() + 1; keyPlace(pending.GetEvent().GetAggregateid()).In(e.move) {
			piece.Events, size = append(piece.Events, pending), size+pending.GetEvent().Bytes()
		}
	}
	return false
}
