package coordinator

import (
	"encoding/binary"
	"iter"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/wire"
)

// placeOf is where a request's outcome lies, or 0 for one that only the coordinator ever decides:
// that has SQL branches, which were prepared under its id, or spans calls.
func placeOf(attempt fsm.ID, request *wire.Request) fsm.Place {
	id := fsm.IDOf(request.GetId())
	if request.GetNameElsewhere() || request.GetName() == "" && (request.GetId() == nil || id == attempt) {
		return 0
	}
	return layout.RequestPlace(id, request.GetName())
}

// Slots is the group's record of its slots.
func (s *State) Slots() *handover.Slots { return s.slots }

// cargo is the part that moves names and the outcomes of requests. It implements handover.Cargo.
type cargo struct{ *common }

// nameTables has the replies second, so that each finds whether its name has come.
var nameTables = []string{fsm.NameTable, fsm.ReplyTable}

func (c cargo) apply(command *wire.Command) (*wire.Result, error) {
	if step := command.GetMove(); step != nil {
		return c.slots.Apply(step)
	}
	return nil, nil
}

// The header has the holding.
func (cargo) snapshot() []iter.Seq[*chunk] { return nil }
func (cargo) restore(*chunk) error         { return nil }

func (cargo) Ready() bool  { return true }
func (cargo) Doubt() int64 { return 0 }
func (cargo) Mark() uint64 { return 0 }

func (c cargo) Busy(move *wire.Move, _ uint64) bool {
	for attempt := range values(c.state.open) {
		if request := attempt.GetStaged(); request != nil && placeOf(fsm.IDOf(attempt.GetId()), request).In(move) {
			return true
		}
	}
	return false
}

func (c cargo) Batch(move *wire.Move) fsm.SlotSet {
	return handover.Batch(c.rows, nameTables, move.GetSlots())
}

// export makes one pass, with the slots frozen.
type export struct {
	cargo
	stages handover.Stages
	move   *wire.Move
}

func (c cargo) Export(move *wire.Move) handover.Export { return &export{cargo: c, move: move} }

func (e *export) Pass(bool) (worthwhile bool) {
	requests, from := e.state.requests, ""
	e.stages = handover.Stages{func(piece *wire.Piece) bool {
		from = handover.Fill(piece, handover.Rows(e.rows, nameTables, e.move.GetSlots(), from), func(key string, row []byte) bool {
			return key[:1] == fsm.ReplyTable || requests.names.live(row)
		})
		return from != ""
	}, handover.RequestStage(e.move, requests.byID)}
	return false
}

func (e *export) Next() (*wire.Piece, bool, error) {
	if e.slots != e.state.slots {
		return nil, false, handover.ErrReplaced
	}
	piece, more, err := e.stages.Next()
	piece.Settings = e.settings
	return piece, more, err
}

func (*export) Close() {}

func (c cargo) Release(*wire.Move) *wire.Handover { return &wire.Handover{Now: int64(c.now)} }

func (c cargo) Load(_ *wire.Move, piece *wire.Piece) bool {
	if c.shortOfDisk {
		return false
	}
	if piece.GetSettings().GetVersion() > c.settings.GetVersion() {
		c.settings = piece.GetSettings()
	}
	for i, key := range piece.GetKeys() {
		c.state.requests.names.load(string(key), piece.GetValues()[i])
	}
	c.state.requests.byID.Restore(piece.GetRequests())
	return true
}

// Activate takes the giver's time, by which that may have forgotten requests.
func (c cargo) Activate(_ *wire.Move, from *wire.Handover) { c.hear(time.Duration(from.GetNow())) }

func (c cargo) Purge(litter *wire.Holding_Litter) []byte {
	return handover.Sweep(handover.Rows(c.rows, nameTables[:1], litter.GetSlots(), string(litter.GetCursor())), handover.Every, c.state.requests.names.drop)
}

// load takes a row of another group's, unless its name has expired here.
func (n *names) load(key string, row []byte) {
	if key[:1] == fsm.ReplyTable {
		if used, _ := usedNameOf(n.rows.Get(fsm.NameTable + key[1:])); used.GetReplyBytes() > 0 {
			n.rows.Set(key, row)
		}
	} else if n.live(row) {
		n.rows.Set(key, row)
		n.tally(row, 1)
	}
}

func (n *names) drop(key string, row []byte) {
	if n.live(row) {
		n.tally(row, -1)
		n.stale++
	}
	n.deleteStale(key[len(fsm.NameTable):], row)
}

// tally counts a name's row in or out.
func (n *names) tally(row []byte, by int64) {
	second, _ := binary.Uvarint(row)
	used, _ := usedNameOf(row)
	n.tallyBytes(second, int64(nameKeyBytes+len(row))+int64(used.GetReplyBytes()), by)
}
