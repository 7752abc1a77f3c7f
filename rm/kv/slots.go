package kv

import (
	"hash/crc32"
	"strings"
)

// Slots is the number of slots that keys hash to. It and the hash never change,
// since stored keys lie where they put them.
const Slots = 1024

// Slot hashes a key, or only its tag if it has one.
func Slot(key string) uint32 {
	if tag, tagged := tagOf(key); tagged {
		key = tag
	}
	return crc32.ChecksumIEEE([]byte(key)) % Slots
}

// tagOf returns what stands between the first { and the next }, unless that is
// nothing. Every key that starts with a tagged prefix has the same tag.
func tagOf(key string) (string, bool) {
	_, rest, opened := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	return tag, opened && closed && tag != ""
}
