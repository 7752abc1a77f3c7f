package shard

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
)

// trial runs operations in order over the store without changing it.
type trial struct {
	store      *store
	writes     map[string]*wire.Item
	events     []*api.Event
	runs       *workflow.Draft // nil until it has one
	found      []*wire.Found
	foundBytes int
	checkable  int64
	newest     uint64 // the last change to anything looked at
	refusal    *wire.Refusal

	// For a Reading.
	at       uint64
	outdated bool
	spent    int // of this step's bytes
}

func (s *store) evaluate(ops []*wire.Op) *trial {
	t := &trial{store: s, checkable: s.checkable}
	for _, op := range ops {
		if t.run(op); t.refusal != nil {
			break
		}
	}
	return t
}

// reread repeats the reads of operations that passed before. It skips the
// checks, since old tombstones may have gone meanwhile.
func (s *store) reread(ops []*wire.Op) *trial {
	return s.evaluate(slices.DeleteFunc(slices.Clone(ops), func(op *wire.Op) bool { return isCheck(op) || op.GetKind() == wire.Op_RUN }))
}

// isCheck reports whether an operation only tests something.
func isCheck(op *wire.Op) bool {
	return op.GetKind() >= wire.Op_EXISTS && op.GetKind() <= wire.Op_SCAN_VERSION
}

// IsWrite reports whether an operation may change its key, the outbox or a run.
func IsWrite(op *wire.Op) bool {
	return op.GetKind() >= wire.Op_PUT && op.GetKind() <= wire.Op_ADD || op.GetKind() == wire.Op_EMIT || op.GetKind() == wire.Op_RUN
}

func (t *trial) run(op *wire.Op) {
	switch op.GetKind() {
	case wire.Op_GET:
		t.report(op, &wire.Found{Items: []*wire.Item{t.get(op.GetKey())}})
	case wire.Op_SCAN:
		t.report(op, t.scan(op))
	case wire.Op_PUT:
		t.write(&wire.Item{Key: op.GetKey(), Value: op.GetValue()})
	case wire.Op_DELETE:
		t.write(&wire.Item{Key: op.GetKey(), Missing: true})
	case wire.Op_ADD:
		t.add(op)
	case wire.Op_EMIT:
		t.events = append(t.events, op.GetEvent())
	case wire.Op_VERSION:
		t.checkVersion(op)
	case wire.Op_SCAN_VERSION:
		t.checkScan(op)
	case wire.Op_AT_LEAST, wire.Op_AT_MOST, wire.Op_ABOVE, wire.Op_BELOW:
		t.checkNumber(op)
	default:
		t.checkValue(op)
	}
}

// get reads a key as the operations so far have left it. A missing key has the
// shard's version: that stays checkable however many tombstones come and go before it.
func (t *trial) get(key string) *wire.Item {
	if written := t.writes[key]; written != nil {
		return written
	}
	if t.at != 0 {
		return t.past(key, t.store.present(key))
	}
	it, found := t.store.get(key)
	if !found {
		t.newest = max(t.newest, t.store.missingSince(key))
		return &wire.Item{Key: key, Missing: true, Version: t.store.version}
	}
	t.newest = max(t.newest, it.version)
	return &wire.Item{Key: key, Value: it.value, Version: it.version}
}

func (t *trial) write(it *wire.Item) {
	if t.writes == nil {
		t.writes = map[string]*wire.Item{}
	}
	t.writes[it.GetKey()] = it
}

// ReadBytes is what an item counts toward a page and an answer.
func ReadBytes(it *wire.Item) int {
	const framing = 48 // tags, lengths and the version
	return len(it.GetKey()) + len(it.GetValue()) + framing
}

// TooLarge is the refusal of reads that pass the limit of an answer.
func TooLarge() *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_too_large, Reason: fmt.Sprintf(
		"the reads come to more than the limit of %d MiB for one answer", api.MaxAnswerBytes>>20)}
}

func (t *trial) report(op *wire.Op, found *wire.Found) {
	found.Position = op.GetPosition()
	t.found = append(t.found, found)
	for _, it := range found.GetItems() {
		t.foundBytes += ReadBytes(it)
	}
	if t.foundBytes > api.MaxAnswerBytes {
		t.refusal = TooLarge()
	}
}

// number reads a key as an int64, or refuses.
func (t *trial) number(op *wire.Op) (int64, bool) {
	it := t.get(op.GetKey())
	if it.GetMissing() {
		return 0, true
	}
	n, ok := parseNumber(it.GetValue())
	if !ok {
		t.refuse(op, api.Cause_not_a_number, fmt.Sprintf("the value %s is not a whole number", excerpt(it.GetValue())))
	}
	return n, ok
}

// add's reasons name no result: with other adds pending, only the verdict is known.
func (t *trial) add(op *wire.Op) {
	n, ok := t.number(op)
	if !ok {
		return
	}
	switch sum, fits := plus(n, op.GetNumber()); {
	case !fits:
		t.refuse(op, api.Cause_overflow, "the result would overflow a 64-bit integer")
	case op.Min != nil && sum < op.GetMin():
		t.refuse(op, api.Cause_out_of_bounds, fmt.Sprintf("the result would be below the minimum %d", op.GetMin()))
	case op.Max != nil && sum > op.GetMax():
		t.refuse(op, api.Cause_out_of_bounds, fmt.Sprintf("the result would be above the maximum %d", op.GetMax()))
	default:
		t.write(&wire.Item{Key: op.GetKey(), Value: strconv.AppendInt(nil, sum, 10)})
	}
}

func (t *trial) checkNumber(op *wire.Op) {
	n, ok := t.number(op)
	if !ok {
		return
	}
	kind, order := op.GetKind(), cmp.Compare(n, op.GetNumber())
	holds := order > 0 && (kind == wire.Op_ABOVE || kind == wire.Op_AT_LEAST) ||
		order < 0 && (kind == wire.Op_BELOW || kind == wire.Op_AT_MOST) ||
		order == 0 && (kind == wire.Op_AT_LEAST || kind == wire.Op_AT_MOST)
	if !holds {
		t.refuse(op, api.Cause_check_failed, fmt.Sprintf("the value is %d", n))
	}
}

func (t *trial) checkValue(op *wire.Op) {
	it := t.get(op.GetKey())
	holds := !it.GetMissing()
	if op.GetKind() == wire.Op_EQUALS || op.GetKind() == wire.Op_DIFFERS {
		holds = holds && bytes.Equal(it.GetValue(), op.GetValue())
	}
	if op.GetKind() == wire.Op_MISSING || op.GetKind() == wire.Op_DIFFERS {
		holds = !holds
	}
	switch {
	case holds:
	case it.GetMissing():
		t.refuse(op, api.Cause_check_failed, "the key is missing")
	default:
		t.refuse(op, api.Cause_check_failed, "the value is "+excerpt(it.GetValue()))
	}
}

// checkVersion looks at the committed key, not at the request's own writes.
func (t *trial) checkVersion(op *wire.Op) {
	it, found := t.store.get(op.GetKey())
	holds := it.version == op.GetVersion()
	if !found {
		it.version = t.store.missingSince(op.GetKey())
		holds = it.version <= op.GetVersion() && op.GetVersion() <= t.store.version
	}
	if op.GetAt() != 0 {
		holds = t.store.history.open && t.store.changedAt(op.GetKey(), t.store.present(op.GetKey())) <= op.GetAt()
	}
	t.newest, t.spent = max(t.newest, it.version), t.spent+stepBytes/stepKeys+len(it.value)
	if !holds {
		t.refuse(op, api.Cause_stale_read, "the key has changed since that version")
	}
}

func (t *trial) checkScan(op *wire.Op) {
	var changed bool
	if op.GetAt() == 0 {
		changed = t.store.changedSince(op.GetKey(), op.GetVersion(), &t.checkable)
	} else {
		changed = !t.store.history.open || t.store.changedAfter(op.GetKey(), op.GetAt(), &t.checkable)
	}
	if t.checkable < 0 {
		t.refuse(op, api.Cause_too_large, fmt.Sprintf("the checks of scans cover more than the limit of %d MiB on one shard", maxCheckedBytes>>20))
	} else if changed {
		t.refuse(op, api.Cause_stale_read, "keys with this prefix have changed since that version")
	}
}

func (t *trial) refuse(op *wire.Op, cause api.Cause, why string) {
	t.refusal = &wire.Refusal{Cause: cause, Operation: op.GetPosition(),
		Reason: fmt.Sprintf("operation %d (%s): %s", op.GetPosition(), describe(op), why)}
}

func (t *trial) sortedWrites() []*wire.Item {
	return slices.SortedFunc(maps.Values(t.writes), func(a, b *wire.Item) int { return cmp.Compare(a.GetKey(), b.GetKey()) })
}

func (t *trial) evaluation() *wire.Evaluation {
	result := &wire.Evaluation{Refusal: t.refusal, Version: t.store.version, Newest: t.newest}
	if t.refusal == nil {
		result.Found = t.found
	}
	return result
}
