package sagas

import (
	"encoding/binary"
	"iter"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// archive keeps ended sagas in the store until they expire. One goes there once its waiters have had minRetention to hear of its end.
type archive struct {
	rows   fsm.Store
	bytes  int64
	counts [len(states)]uint64
	floor  int64 // none expires before it, so a tick need not pass over those that are deleted
}

// expiryBytes is the length of an expiryKey before its name.
const expiryBytes = len(fsm.SagaExpiryTable) + 8

func expiryKey(expires int64, name string) string {
	return string(binary.BigEndian.AppendUint64([]byte(fsm.SagaExpiryTable), uint64(expires))) + name
}

// archived is a row as a record, as far as readers and moves need one.
func archived(name string, row []byte) *record {
	return &record{name: name, state: state(row[0]), packed: row[1:], bytes: packedBytes(name, row[1:])}
}

func (a *archive) get(name string) (*record, bool) {
	if a.bytes == 0 {
		return nil, false
	}
	row := a.rows.Get(fsm.SagaTable + name)
	if row == nil {
		return nil, false
	}
	return archived(name, row), true
}

func (a *archive) add(r *record) {
	if a.bytes == 0 || r.expires < a.floor {
		a.floor = r.expires
	}
	a.rows.Set(fsm.SagaTable+r.name, append([]byte{byte(r.state)}, r.packed...))
	a.rows.Set(expiryKey(r.expires, r.name), []byte{1})
	a.bytes += r.bytes
	a.counts[r.state]++
}

func (a *archive) remove(name string) {
	if r, found := a.get(name); found {
		a.rows.Set(fsm.SagaTable+name, nil)
		a.rows.Set(expiryKey(r.saga().GetProgress().GetExpires(), name), nil)
		a.bytes -= r.bytes
		a.counts[r.state]--
	}
}

func (a *archive) expire(now time.Duration) {
	if a.bytes == 0 || a.floor > int64(now) {
		return
	}
	var due []string
	floor := int64(now)
	for key := range a.rows.Ascend(expiryKey(a.floor, ""), expiryKey(int64(now)+1, "")) {
		if len(due) == alarmsPerTick {
			floor = int64(binary.BigEndian.Uint64([]byte(key[len(fsm.SagaExpiryTable):])))
			break
		}
		due = append(due, key[expiryBytes:])
	}
	for _, name := range due {
		a.remove(name)
	}
	a.floor = floor
}

// with yields by name, from one on, the records of an index and those here that have a prefix. Each is lent until the next.
func (a *archive) with(index *btree.Map[string, *record], from, prefix string) iter.Seq[*record] {
	return func(yield func(*record) bool) {
		own := index.Iter()
		more := own.Seek(from)
		for key, row := range a.rows.Ascend(fsm.SagaTable+from, fsm.After(fsm.SagaTable+prefix)) {
			name := key[len(fsm.SagaTable):]
			for ; more && own.Key() < name; more = own.Next() {
				if !yield(own.Value()) {
					return
				}
			}
			if !yield(archived(name, row)) {
				return
			}
		}
		for more && strings.HasPrefix(own.Key(), prefix) && yield(own.Value()) {
			more = own.Next()
		}
	}
}

func (a *archive) totals() *wire.SagaArchive {
	return &wire.SagaArchive{Bytes: a.bytes, Completed: a.counts[completed], Compensated: a.counts[compensated], Floor: a.floor}
}

func (a *archive) restore(totals *wire.SagaArchive) {
	a.bytes, a.counts[completed], a.counts[compensated], a.floor = totals.GetBytes(), totals.GetCompleted(), totals.GetCompensated(), totals.GetFloor()
}

// Readable reports whether a row is one of the archive's, and sound.
func Readable(key string, row []byte) bool {
	if key[:1] == fsm.SagaExpiryTable {
		return len(key) >= expiryBytes
	}
	saga, ok := unpack(row[1:])
	return ok && key == fsm.SagaTable+saga.GetStart().GetName() && Ended(saga.GetProgress()) && state(row[0]) == stateOf(saga.GetProgress())
}
