package kv

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// compile turns a valid operation into the form that shards store. A check of a
// version also returns that version, which is still to be parsed.
func compile(operation *api.Operation) (op *wire.Op, version string) {
	switch kind := operation.GetKind().(type) {
	case *api.Operation_Get:
		return &wire.Op{Kind: wire.Op_GET, Key: kind.Get.GetKey()}, ""
	case *api.Operation_Scan:
		scan := kind.Scan
		return &wire.Op{Kind: wire.Op_SCAN, Key: scan.GetPrefix(), After: scan.GetAfter(), Limit: scan.GetLimit()}, ""
	case *api.Operation_Put:
		value := kind.Put.GetBinaryValue()
		if value == nil {
			value = []byte(kind.Put.GetValue())
		}
		return &wire.Op{Kind: wire.Op_PUT, Key: kind.Put.GetKey(), Value: value}, ""
	case *api.Operation_Delete:
		return &wire.Op{Kind: wire.Op_DELETE, Key: kind.Delete.GetKey()}, ""
	case *api.Operation_Add:
		add := kind.Add
		return &wire.Op{Kind: wire.Op_ADD, Key: add.GetKey(), Number: add.GetDelta(), Min: add.Min, Max: add.Max}, ""
	case *api.Operation_Emit:
		// Each send of a request makes another id, but only one of them commits.
		event := proto.CloneOf(kind.Emit)
		event.Id = cmp.Or(event.GetId(), api.NewEventID())
		return &wire.Op{Kind: wire.Op_EMIT, Key: shard.AggregateLock(event.GetAggregateid()), Event: event}, ""
	case *api.Operation_Workflow:
		return runOp(CompileRun(kind.Workflow)), ""
	default:
		return compileCheck(operation.GetCheck())
	}
}

func compileCheck(check *api.Check) (op *wire.Op, version string) {
	op = &wire.Op{Key: check.GetKey()}
	switch test := check.GetTest().(type) {
	case *api.Check_Exists:
		op.Kind = wire.Op_MISSING
		if test.Exists {
			op.Kind = wire.Op_EXISTS
		}
	case *api.Check_Equals:
		op.Kind, op.Value = wire.Op_EQUALS, []byte(test.Equals)
	case *api.Check_EqualsBinary:
		op.Kind, op.Value = wire.Op_EQUALS, test.EqualsBinary
	case *api.Check_Differs:
		op.Kind, op.Value = wire.Op_DIFFERS, []byte(test.Differs)
	case *api.Check_AtLeast:
		op.Kind, op.Number = wire.Op_AT_LEAST, test.AtLeast
	case *api.Check_AtMost:
		op.Kind, op.Number = wire.Op_AT_MOST, test.AtMost
	case *api.Check_Above:
		op.Kind, op.Number = wire.Op_ABOVE, test.Above
	case *api.Check_Below:
		op.Kind, op.Number = wire.Op_BELOW, test.Below
	case *api.Check_Version:
		op.Kind, version = wire.Op_VERSION, test.Version
	case *api.Check_ScanVersion:
		op.Kind, version = wire.Op_SCAN_VERSION, test.ScanVersion
	}
	return op, version
}

// A version, to a client, is the versions of the shards read, joined by dots.

func formatVersion(versions ...uint64) string {
	var text []byte
	for i, version := range versions {
		if i > 0 {
			text = append(text, '.')
		}
		text = strconv.AppendUint(text, version, 10)
	}
	return string(text)
}

func parseVersion(text string, least, most int) ([]uint64, error) {
	errForeign := errors.New("the version is not one that a read of this key or prefix returned")
	parts := strings.SplitN(text, ".", most+1)
	if len(parts) < least || len(parts) > most {
		return nil, errForeign
	}
	versions := make([]uint64, len(parts))
	for i, part := range parts {
		var err error
		if versions[i], err = strconv.ParseUint(part, 10, 64); err != nil {
			return nil, errForeign
		}
	}
	return versions, nil
}

// BodyHash tells whether two requests have the same valid operations. Names are
// stored with it, so it is laid out by hand: protobuf's encoding is not canonical.
func BodyHash(operations []*api.Operation) []byte {
	const hashBytes = 16
	hash := sha256.New()
	var record []byte
	for _, operation := range operations {
		op, version := compile(operation)
		record = append(record[:0], byte(op.GetKind()))
		texts := []string{op.GetKey(), string(op.GetValue()), op.GetAfter(), version}
		if event := operation.GetEmit(); event != nil {
			texts = append(texts, event.GetId(), event.GetAggregatetype(), event.GetType(), event.GetPayload())
		}
		if op.GetRun() != nil {
			texts = append(texts, runTexts(op.GetRun())...)
		}
		for _, text := range texts {
			record = append(binary.AppendUvarint(record, uint64(len(text))), text...)
		}
		record = binary.AppendUvarint(binary.AppendVarint(record, op.GetNumber()), uint64(op.GetLimit()))
		for _, bound := range [...]*int64{op.Min, op.Max} {
			if bound == nil {
				record = append(record, 0)
			} else {
				record = binary.AppendVarint(append(record, 1), *bound)
			}
		}
		hash.Write(record)
	}
	return hash.Sum(nil)[:hashBytes]
}
