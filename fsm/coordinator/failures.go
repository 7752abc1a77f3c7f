package coordinator

import (
	"cmp"
	"iter"
	"math"
	"time"

	"github.com/tidwall/btree"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// failures holds the last abort under each name that is free. They only explain, and decide nothing.
type failures struct {
	byName   *btree.Map[string, *wire.NameRecord]
	byExpiry fsm.Memory[nameKey, *wire.NameRecord]
	bytes    int64
}

type nameKey struct {
	expires time.Duration
	name    string
}

func (k nameKey) Compare(other nameKey) int {
	return cmp.Or(cmp.Compare(k.expires, other.expires), cmp.Compare(k.name, other.name))
}

func (k nameKey) Expired(now time.Duration) bool { return k.expires <= now }

func newFailures() failures {
	return failures{byName: btree.NewMap[string, *wire.NameRecord](0), byExpiry: fsm.NewMemory[nameKey, *wire.NameRecord]()}
}

func failureBytes(record *wire.NameRecord) int {
	const overhead = 384 // the record, its decision and its place in both trees
	return len(record.GetName()) + len(record.GetDecision().GetRefusal().GetReason()) + overhead
}

func (f *failures) get(name string) *wire.NameRecord {
	record, _ := f.byName.Get(name)
	return record
}

func (f *failures) add(record *wire.NameRecord) {
	f.byName.Set(record.GetName(), record)
	f.byExpiry.Set(nameKey{time.Duration(record.GetExpires()), record.GetName()}, record)
	f.bytes += int64(failureBytes(record))
}

func (f *failures) remove(name string) {
	if record, found := f.byName.Delete(name); found {
		f.byExpiry.Delete(nameKey{time.Duration(record.GetExpires()), name})
		f.bytes -= int64(failureBytes(record))
	}
}

// trim drops the oldest, so that a storm of failures crowds out no work.
func (f *failures) trim(quota int64) {
	const share, most = 16, 16 << 20
	for f.bytes > min(most, cmp.Or(quota, math.MaxInt64)/share) {
		oldest, _ := f.byExpiry.First()
		f.remove(oldest.GetName())
	}
}

func (f *failures) expire(now time.Duration) {
	f.byExpiry.Expire(now, func(record *wire.NameRecord) {
		f.byName.Delete(record.GetName())
		f.bytes -= int64(failureBytes(record))
	})
}

func (f *failures) snapshot() iter.Seq[[]*wire.NameRecord] {
	return fsm.Batches(values(f.byExpiry.Copy()), failureBytes)
}
