package fsm

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"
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
