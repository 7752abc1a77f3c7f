package shard

import (
	"encoding/binary"

	"github.com/decree/decree/fsm"
)

// blockBytes ends a block, which one read fetches whole. Every record starts within it.
const blockBytes = 4 << 10

// history holds the values that commits have replaced, as an undo log: a record is appended, is linked
// from the version after it, and goes with its block. A row for each version would cost every
// commit far more, in writing, sorting and deleting it, than the few reads of the past would save.
//
// Every version that was there at or after the horizon can be found.
type history struct {
	rows fsm.Store
	// open is false from a raise until every transaction has one timestamp for all its branches. Nothing is recorded until then.
	open    bool
	horizon uint64

	// The blocks from first are rows, but for last, whose records are here. Each is needed until the greatest link.until of its records.
	first, last           uint64
	firstUntil, lastUntil uint64
	lastRecords           []byte
	bytes                 int64 // of all records

	deleted   uint64 // how many rows DeletedTable has
	forgotten uint64 // the newest deletion that it lacks
	kept      []kept
}

// state is a key as it is or was.
type state struct {
	found bool
	value []byte
	links links
}

// record is a state in a block.
type record struct {
	state
	deletedKey []byte // if a deletion has replaced it
}

func appendField(to, field []byte) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

func cutField(from []byte) (field, rest []byte, ok bool) {
	size, n := binary.Uvarint(from)
	if n <= 0 || size > uint64(len(from)-n) {
		return nil, nil, false
	}
	return from[n:][:size:size], from[n:][size:], true
}

func (r record) appendTo(block []byte) []byte {
	block = append(block, 0)
	if r.found {
		block[len(block)-1] = 1
	}
	return appendField(appendField(appendField(block, r.links), r.value), r.deletedKey)
}

func cutRecord(from []byte) (r record, rest []byte, ok bool) {
	if len(from) == 0 {
		return r, nil, false
	}
	r.found = from[0] == 1
	r.links, rest, _ = cutField(from[1:])
	r.value, rest, _ = cutField(rest)
	r.deletedKey, rest, ok = cutField(rest) // this fails too if one before it has
	return r, rest, ok
}

func blockKey(number uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte(fsm.UndoTable), number))
}

func blockOf(row []byte) (until uint64, records []byte) {
	until, n := binary.Uvarint(row)
	return until, row[max(n, 0):]
}

func readableBlock(row []byte) bool {
	_, records := blockOf(row)
	for ok := true; ok; _, records, ok = cutRecord(records) {
		if len(records) == 0 {
			return true
		}
	}
	return false
}

func (h *history) block(number uint64) []byte {
	if number == h.last {
		return h.lastRecords
	}
	_, records := blockOf(h.rows.Get(blockKey(number)))
	return records
}

// replace records what a commit replaces, and returns the links of what comes after it.
func (h *history) replace(old record, at uint64) links {
	if at == 0 {
		return nil // level 1
	}
	to := link{until: max(at, old.links.since())}
	if !h.open || to.until <= h.horizon || !old.found && len(old.links) == 0 {
		return links{}.append(to)
	}
	if len(old.value) >= blockBytes {
		h.seal() // or it would be fetched with each of its neighbours
	}
	to.address = h.last*blockBytes + uint64(len(h.lastRecords))
	count := heightOf(to.address) + 1
	needed, _ := old.links.after(h.horizon)
	var far links
	old.links, far = needed.split(count)

	h.bytes -= int64(len(h.lastRecords))
	h.lastRecords, h.lastUntil = old.appendTo(h.lastRecords), max(h.lastUntil, to.until)
	if h.bytes += int64(len(h.lastRecords)); len(h.lastRecords) >= blockBytes {
		h.seal()
	}
	const usual = 14
	next := make(links, 0, count*usual+len(far))
	for range count {
		next = next.append(to)
	}
	return append(next, far...)
}

func (h *history) seal() {
	if len(h.lastRecords) == 0 {
		return
	}
	row := binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen64+len(h.lastRecords)), h.lastUntil)
	if h.rows.Set(blockKey(h.last), append(row, h.lastRecords...)); h.first == h.last {
		h.firstUntil = h.lastUntil
	}
	h.last, h.lastUntil, h.lastRecords = h.last+1, 0, make([]byte, 0, blockBytes+blockBytes/8)
}

// bury keeps a deleted key for the snapshots that have it.
func (h *history) bury(key string, l links) {
	if first, _ := l.first(); first.address == 0 {
		h.forgotten = max(h.forgotten, first.until)
		return
	}
	h.rows.Set(fsm.DeletedTable+key, l)
	h.deleted++
}

// buried returns the links of a missing key.
func (h *history) buried(key string) links {
	if h.deleted == 0 {
		return nil
	}
	return h.rows.Get(fsm.DeletedTable + key)
}

// exhume takes the links of a key that is no longer missing.
func (h *history) exhume(key string) links {
	l := h.buried(key)
	if l != nil {
		h.rows.Set(fsm.DeletedTable+key, nil)
		h.deleted--
	}
	return l
}

// at goes back from a key's state to the one at a timestamp, which is not behind the horizon. It tells
// when that one was replaced, or else 0, and counts the bytes that it fetches.
func (h *history) at(s state, at uint64) (_ state, until uint64, fetched int) {
	var number uint64
	var block []byte
	for {
		_, to := s.links.after(at)
		if to.until == 0 {
			return s, until, fetched
		}
		if until = to.until; to.address == 0 {
			return state{}, until, fetched
		}
		if to.address/blockBytes != number {
			number = to.address / blockBytes
			block = h.block(number)
			fetched += len(block)
		}
		// A store that has failed gives no rows, and no answer leaves its node.
		r, _, _ := cutRecord(block[min(to.address%blockBytes, uint64(len(block))):])
		s = r.state
	}
}

// oldest is the timestamp from which the first block is not needed, or 0 if there is no record.
func (h *history) oldest() uint64 {
	if h.first == h.last {
		return h.lastUntil
	}
	return h.firstUntil
}

// dropFirst deletes the first block, and the deleted keys that lead only into it. It returns how much work that was, in bytes.
func (h *history) dropFirst() (work int) {
	h.horizon = max(h.horizon, h.oldest())
	if h.first == h.last {
		h.seal()
	}
	records := h.block(h.first)
	for rest := records; h.deleted > 0 && len(rest) > 0; {
		address := h.first*blockBytes + uint64(len(records)-len(rest))
		var r record
		if r, rest, _ = cutRecord(rest); len(r.deletedKey) == 0 {
			continue
		}
		work += blockBytes
		if deletion, _ := h.buried(string(r.deletedKey)).first(); deletion.address == address {
			h.exhume(string(r.deletedKey))
			h.forgotten = max(h.forgotten, deletion.until)
		}
	}
	h.rows.Set(blockKey(h.first), nil)
	h.first, h.firstUntil, h.bytes = h.first+1, 0, h.bytes-int64(len(records))
	if h.first < h.last {
		h.firstUntil, _ = blockOf(h.rows.Get(blockKey(h.first)))
	}
	return work + max(len(records), blockBytes)
}
