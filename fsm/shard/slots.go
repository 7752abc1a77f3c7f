package shard

import (
	"cmp"
	"slices"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/handover"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// Slots is the shard's record of its slots.
func (s *State) Slots() *handover.Slots { return s.slots }

func keyPlace(key string) fsm.Place { return fsm.PlaceOf(wire.SlotKind_KEYS, fsm.Slot(key)) }

// RunPlace is where a run, a gate or a schedule lies.
func RunPlace(name string) fsm.Place { return fsm.PlaceOf(wire.SlotKind_RUNS, fsm.Slot(name)) }

// PlaceOf is where an operation lies. One that is Everywhere has the place of its prefix, as if that were a key.
func PlaceOf(op *wire.Op) fsm.Place {
	if op.GetKind() == wire.Op_RUN {
		return RunPlace(op.GetRun().GetOperation().GetName())
	}
	return keyPlace(cmp.Or(op.GetEvent().GetAggregateid(), op.GetKey()))
}

// Everywhere reports whether an operation is about a prefix that lies on all shards.
func Everywhere(op *wire.Op) bool {
	if op.GetKind() != wire.Op_SCAN && op.GetKind() != wire.Op_SCAN_VERSION {
		return false
	}
	_, tagged := fsm.TagOf(op.GetKey())
	return !tagged
}

// OnePlace reports whether operations lie on one shard under every layout.
func OnePlace(ops []*wire.Op) bool {
	if len(ops) == 0 {
		return false
	}
	first := PlaceOf(ops[0])
	return !slices.ContainsFunc(ops, func(op *wire.Op) bool { return Everywhere(op) || PlaceOf(op) != first })
}

// Misses reports whether operations were sent here by another layout than the shard has.
func (s *State) Misses(ops []*wire.Op) bool {
	return slices.ContainsFunc(ops, func(op *wire.Op) bool {
		if Everywhere(op) {
			return op.GetEpoch() != s.slots.Holding.GetEpoch()
		}
		return s.slots.Holding != nil && !s.slots.Owns(PlaceOf(op))
	})
}

// Freezes reports whether operations touch a slot that is about to leave.
func (s *State) Freezes(ops []*wire.Op) bool {
	move := s.slots.Frozen()
	return move != nil && slices.ContainsFunc(ops, func(op *wire.Op) bool {
		return PlaceOf(op).In(move) || Everywhere(op) && move.GetKind() == wire.SlotKind_KEYS
	})
}

// decidesAlone keeps every send of a request at one deciding place. Places that have come together
// here were apart before, and a send by an earlier layout has gone to a deciding group.
func (s *State) decidesAlone(ops []*wire.Op) bool {
	return !s.Misses(ops) && !s.Freezes(ops) && (!s.slots.Holding.GetReceiver() || OnePlace(ops))
}

// Recall tells whether a request was decided alone, by this shard or a former owner of its first place.
func (s *State) Recall(recall *wire.Recall) *wire.Evaluation {
	request := fsm.IDOf(recall.GetRequest())
	if decision := s.requests.Decision(request); decision != nil {
		return &wire.Evaluation{Decision: decision, Replayed: true}
	}
	return &wire.Evaluation{Moved: !s.slots.Owns(fsm.Place(recall.GetPlace())), TooOld: request.Expired(s.now)}
}

// cargo implements handover.Cargo.
type cargo struct{ *State }

func (c cargo) Ready() bool { return c.data.history.open && !c.runs.Parking() }

func (c cargo) Mark() uint64 { return c.clock }

// Busy takes the lock of an aggregate or a run for a key's too. Without the mark, a stream of those could keep a move waiting.
func (c cargo) Busy(move *wire.Move, mark uint64) bool {
	for _, b := range c.branches {
		if b.proposal <= mark && b.liesIn(move) {
			return true
		}
	}
	return false
}

func (b *branch) liesIn(move *wire.Move) bool {
	if move.GetKind() == wire.SlotKind_RUNS {
		return slices.ContainsFunc(b.runs, func(change *wire.RunChange) bool { return RunPlace(workflow.ChangeName(change)).In(move) }) ||
			slices.ContainsFunc(b.locks.keys, func(l lock) bool { // a run that it has found missing has no change
				return workflow.MayLock(l.key, func(name string) bool { return RunPlace(name).In(move) })
			})
	}
	return slices.ContainsFunc(b.locks.keys, func(l lock) bool { return keyPlace(l.key).In(move) }) ||
		slices.ContainsFunc(b.events, func(event *api.Event) bool { return keyPlace(event.GetAggregateid()).In(move) }) ||
		slices.ContainsFunc(b.locks.prefixes, func(prefix string) bool {
			_, tagged := fsm.TagOf(prefix)
			return !tagged || keyPlace(prefix).In(move)
		})
}

// Batch takes all of a move of keys, which are copied while they are served.
func (c cargo) Batch(move *wire.Move) fsm.SlotSet {
	if move.GetKind() == wire.SlotKind_RUNS {
		return c.runs.Batch(move.GetSlots())
	}
	return move.GetSlots()
}

func (c cargo) Doubt() int64 { return int64(max(c.now, c.requests.LastExpiry())) }

func (c cargo) Release(move *wire.Move) *wire.Handover {
	h := &wire.Handover{Now: int64(c.now), Clock: c.clock}
	if move.GetKind() == wire.SlotKind_RUNS {
		h.Serial = c.runs.Release(move.GetSlots())
		return h
	}
	// A deletion behind the horizon is not sent.
	h.Version, h.Written, h.Forgotten, h.Retention = c.data.version, c.data.written, max(c.data.history.forgotten, c.data.history.horizon), c.kept()
	return h
}

func (c cargo) Load(_ *wire.Move, piece *wire.Piece) bool {
	if c.limits.GetShortOfDisk() {
		return false
	}
	if retention := piece.GetRetention(); retention != nil {
		if c.slots.Holding.GetArrival().GetPieces() == 0 && c.slots.Foreign(wire.SlotKind_KEYS).Len() == fsm.Slots {
			c.data.history.horizon = 0 // it has no key, whatever it took for too old
		}
		c.keepAlso(retention)
	}
	for _, version := range piece.GetVersions() {
		c.data.load(version)
	}
	for _, pending := range piece.GetEvents() {
		c.outbox.commit([]*api.Event{pending.GetEvent()}, time.Duration(pending.GetCommitted()))
	}
	c.runs.Load(piece)
	c.requests.Restore(piece.GetRequests())
	return true
}

func (c cargo) Activate(move *wire.Move, from *wire.Handover) {
	c.hear(time.Duration(from.GetNow()))
	c.clock = max(c.clock, from.GetClock())
	if move.GetKind() == wire.SlotKind_RUNS {
		c.runs.Activate(move.GetSlots(), from.GetSerial(), c.slots.Holding.GetArrival().GetRestored())
		return
	}
	// Tombstones do not move, so whatever was read as missing before is stale.
	d := &c.data
	d.version = max(d.version, from.GetVersion()) + 1
	d.tombstoneFloor, d.written, d.history.forgotten = d.version, max(d.written, from.GetWritten()), max(d.history.forgotten, from.GetForgotten())
	c.keepAlso(from.GetRetention())
}

func (c cargo) Purge(litter *wire.Holding_Litter) []byte {
	if litter.GetKind() == wire.SlotKind_RUNS {
		return c.runs.Purge(litter)
	}
	slots, d := fsm.SlotSet(litter.GetSlots()), &c.data
	rows := fsm.Concat2(d.rows.Ascend(max(string(litter.GetCursor()), fsm.EventTable), fsm.After(fsm.DeletedTable)),
		d.rows.Ascend(max(string(litter.GetCursor()), fsm.KeyTable), fsm.After(fsm.KeyTable)))
	var events []int64
	cursor := handover.Sweep(rows, func(key string, row []byte) bool {
		if key[:1] == fsm.EventTable {
			return slots.Has(fsm.Slot(wirePending(key, row).GetEvent().GetAggregateid()))
		}
		return slots.Has(fsm.Slot(key[1:]))
	}, func(key string, row []byte) {
		switch key[:1] {
		case fsm.EventTable:
			events = append(events, wirePending(key, row).GetSequence())
		case fsm.DeletedTable:
			d.history.exhume(key[1:])
		default:
			it, _ := itemOf(row)
			d.rows.Set(key, nil)
			d.bytes -= itemBytes(key[1:], len(it.value))
		}
	})
	c.outbox.drop(events)
	return cursor
}

// load takes a key's versions in order. Those that a later pass sends again change nothing.
func (s *store) load(v *wire.Piece_Version) {
	switch key := v.GetKey(); {
	case v.GetAt() < s.present(key).links.since():
	case v.GetMissing():
		s.delete(key, v.GetAt())
		s.exhume(key)
	default:
		old := s.displace(key, v.GetValue())
		s.put(key, item{v.GetValue(), v.GetVersion(), s.history.replace(record{state: old}, v.GetAt())})
	}
}
