package source

import (
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const uuidBytes = 16

// isUUID reports whether a field's value stands for a UUID. Where the column could also hold text, 16 bytes of text do not.
func (l *layout) isUUID(field int, stored []byte) bool {
	c := l.fields[field]
	if field != fieldID && field != fieldAggregateID || c.class != binary || len(stored) != uuidBytes {
		return false
	}
	return c.declared == "binary(16)" || !utf8.Valid(stored) || strings.ContainsFunc(string(stored), unicode.IsControl)
}

// shown is a field as it is delivered.
func (l *layout) shown(field int, stored []byte) string {
	if l.isUUID(field, stored) {
		return fmt.Sprintf("%x-%x-%x-%x-%x", stored[:4], stored[4:6], stored[6:8], stored[8:10], stored[10:])
	}
	return string(stored)
}

// stored returns the values that are shown as a text.
func (l *layout) stored(field int, shown string) [][]byte {
	if l.fields[field].class == binary {
		if packed, err := hex.DecodeString(strings.ReplaceAll(shown, "-", "")); err == nil && l.shown(field, packed) == shown {
			return [][]byte{packed, []byte(shown)}
		}
	}
	return [][]byte{[]byte(shown)}
}
