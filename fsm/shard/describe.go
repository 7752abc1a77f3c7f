package shard

import (
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/decree/decree/internal/wire"
)

// excerptBytes keeps reasons short: they are stored, and shown on one line.
const excerptBytes = 48

// excerpt quotes the start of a key or value. No decision or size depends on
// the text of a reason, so builds may word them differently.
func excerpt[T string | []byte](text T) string {
	if len(text) <= excerptBytes {
		return strconv.Quote(string(text))
	}
	end := excerptBytes
	for end > excerptBytes-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return strconv.Quote(string(text[:end])) + "..."
}

// DescribeKey shows a key in a reason.
func DescribeKey(key string) string { return excerpt(key) }

var checkWords = map[wire.Op_Kind]string{
	wire.Op_EXISTS: "exists", wire.Op_MISSING: "missing", wire.Op_EQUALS: "=", wire.Op_DIFFERS: "!=",
	wire.Op_AT_LEAST: ">=", wire.Op_AT_MOST: "<=", wire.Op_ABOVE: ">", wire.Op_BELOW: "<",
	wire.Op_VERSION: "version", wire.Op_SCAN_VERSION: "scan-version",
}

// describe shows an add or a check much as the command line takes it.
func describe(op *wire.Op) string {
	key := excerpt(op.GetKey())
	check := fmt.Sprintf("check %s %s", key, checkWords[op.GetKind()])
	switch op.GetKind() {
	case wire.Op_ADD:
		return fmt.Sprintf("add %s %d", key, op.GetNumber())
	case wire.Op_EQUALS, wire.Op_DIFFERS:
		return check + " " + excerpt(op.GetValue())
	case wire.Op_AT_LEAST, wire.Op_AT_MOST, wire.Op_ABOVE, wire.Op_BELOW:
		return fmt.Sprintf("%s %d", check, op.GetNumber())
	default:
		return check
	}
}
