package fsm

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"math/bits"
	"strings"

	"github.com/decree/decree/internal/wire"
)

// Slots is the number of slots that keys and names hash to. It and the hash never change,
// since stored keys lie where they put them.
const Slots = 1024

// Slot is the first ten bits of the SHA-256 of a key, or of its tag if it has
// one. A CRC would put runs of similar keys on half of the shards.
func Slot(key string) uint32 {
	if tag, tagged := TagOf(key); tagged {
		key = tag
	}
	sum := sha256.Sum256([]byte(key))
	return uint32(binary.BigEndian.Uint16(sum[:])) * Slots >> 16
}

// TagOf returns what stands between the first { and the next }, unless that is
// nothing. Every key that starts with a tagged prefix has the same tag.
func TagOf(key string) (string, bool) {
	_, rest, opened := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	return tag, opened && closed && tag != ""
}

// Place is one kind of one slot. What lies in one place has one owner under every layout. The zero Place is none.
type Place uint32

// PlaceOf returns the place of a kind of slot.
func PlaceOf(kind wire.SlotKind, slot uint32) Place { return Place(uint32(kind)*Slots + slot + 1) }

// Kind is not for the zero Place.
func (p Place) Kind() wire.SlotKind { return wire.SlotKind((p - 1) / Slots) }

// Slot is not for the zero Place.
func (p Place) Slot() uint32 { return uint32(p-1) % Slots }

// In reports whether a move, which may be nil, takes the place along.
func (p Place) In(move *wire.Move) bool {
	return p.Kind() == move.GetKind() && SlotSet(move.GetSlots()).Has(p.Slot())
}

// SlotSet has a bit for each slot, or is empty. It is replaced, never changed.
type SlotSet []byte

// SlotsWhere returns the slots that pass a test, which sees them in order.
func SlotsWhere(passes func(slot uint32) bool) SlotSet {
	set := make(SlotSet, Slots/8)
	for slot := range uint32(Slots) {
		if passes(slot) {
			set[slot/8] |= 1 << (slot % 8)
		}
	}
	return set
}

// Has reports whether a slot is in the set.
func (s SlotSet) Has(slot uint32) bool { return int(slot/8) < len(s) && s[slot/8]&(1<<(slot%8)) != 0 }

// Len counts the slots.
func (s SlotSet) Len() (count int) {
	for _, eight := range s {
		count += bits.OnesCount8(eight)
	}
	return count
}

// All yields the slots in order.
func (s SlotSet) All() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for slot := range uint32(Slots) {
			if s.Has(slot) && !yield(slot) {
				return
			}
		}
	}
}

// SlotPrefix begins the keys of a slot's rows, in a table that has the slot first.
func SlotPrefix(table string, slot uint32) string {
	return string(binary.BigEndian.AppendUint16([]byte(table), uint16(slot)))
}
