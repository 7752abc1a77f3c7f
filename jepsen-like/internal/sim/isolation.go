package sim

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// isolation judges what one shard admits beside its prepared branches, with none
// of the shard's code. A history shows a missing lock only if a client reads the damage.
type isolation struct {
	prepared map[fsm.BranchID][]*wire.Op
	values   map[string]string // of all shards, as committed; a deleted key has none
	changed  []string          // the keys that the last entry has changed
}

func newIsolation(values map[string]string) *isolation {
	return &isolation{prepared: map[fsm.BranchID][]*wire.Op{}, values: values}
}

// number takes a list for 0, since nobody adds to one.
func (s *isolation) number(key string) int64 {
	number, _ := strconv.ParseInt(s.values[key], 10, 64)
	return number
}

func (s *isolation) prepare(id fsm.BranchID, ops []*wire.Op) error {
	if s.holds(id) {
		return nil
	}
	err := s.admit(ops)
	s.prepared[id] = ops
	return err
}

func (s *isolation) finish(id fsm.BranchID, commit bool) {
	if commit {
		s.write(s.prepared[id])
	}
	delete(s.prepared, id)
}

func (s *isolation) execute(ops []*wire.Op) error {
	err := s.admit(ops)
	s.write(ops)
	return err
}

// admit relies on the workloads, in which a request that adds to a key writes it in no other way.
func (s *isolation) admit(ops []*wire.Op) error {
	holders := slices.SortedFunc(maps.Keys(s.prepared), fsm.BranchID.Compare)
	for _, op := range ops {
		lowest := s.number(op.GetKey()) + op.GetNumber()
		for _, id := range holders {
			for _, held := range s.prepared[id] {
				if disturbs(op, held) || disturbs(held, op) {
					return fmt.Errorf("isolated: {%v} is admitted while attempt %v is prepared with {%v}", op, id.Attempt, held)
				}
				if held.GetKind() == wire.Op_ADD && held.GetKey() == op.GetKey() {
					lowest += min(held.GetNumber(), 0)
				}
			}
		}
		if op.GetKind() == wire.Op_ADD && op.Min != nil && lowest < op.GetMin() {
			return fmt.Errorf("isolated: {%v} is admitted, and with the pending adds may leave %d", op, lowest)
		}
	}
	return nil
}

// writers lists the prepared branches that a read has to wait for.
func (s *isolation) writers(reads []*wire.Op) (ids []fsm.BranchID) {
	for id, ops := range s.prepared {
		for _, held := range ops {
			if slices.ContainsFunc(reads, func(read *wire.Op) bool { return disturbs(held, read) }) {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

func (s *isolation) holds(id fsm.BranchID) bool { return s.prepared[id] != nil }

func (s *isolation) preparedIn(move *wire.Move) bool {
	return slices.ContainsFunc(slices.Concat(slices.Collect(maps.Values(s.prepared))...), func(op *wire.Op) bool {
		return shard.PlaceOf(op).In(move) || shard.Everywhere(op) && move.GetKind() == wire.SlotKind_KEYS
	})
}

// disturbs reports whether one operation writes what another depends on.
func disturbs(op, other *wire.Op) bool {
	switch kind := op.GetKind(); {
	case kind != wire.Op_PUT && kind != wire.Op_DELETE && kind != wire.Op_ADD:
		return false
	case other.GetKind() == wire.Op_SCAN || other.GetKind() == wire.Op_SCAN_VERSION:
		return strings.HasPrefix(op.GetKey(), other.GetKey())
	default:
		return op.GetKey() == other.GetKey() && (kind != wire.Op_ADD || other.GetKind() != wire.Op_ADD)
	}
}

func (s *isolation) write(ops []*wire.Op) {
	for _, op := range ops {
		if exists := s.values[op.GetKey()] != ""; op.GetKind() == wire.Op_PUT || op.GetKind() == wire.Op_ADD || op.GetKind() == wire.Op_DELETE && exists {
			s.changed = append(s.changed, op.GetKey())
		}
		switch op.GetKind() {
		case wire.Op_PUT:
			s.values[op.GetKey()] = string(op.GetValue())
		case wire.Op_DELETE:
			s.values[op.GetKey()] = ""
		case wire.Op_ADD:
			s.values[op.GetKey()] = strconv.FormatInt(s.number(op.GetKey())+op.GetNumber(), 10)
		}
	}
}
