package coordinator

import (
	"bytes"
	"cmp"
	"iter"
	"time"

	"github.com/tidwall/btree"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// names holds one record for each name, until that expires.
type names struct {
	byName   *btree.Map[string, *wire.NameRecord]
	byExpiry fsm.Memory[nameKey, *wire.NameRecord]
	bytes    int64
	size     func(*wire.NameRecord) int
}

type nameKey struct {
	expires time.Duration
	name    string
}

func (k nameKey) Compare(other nameKey) int {
	return cmp.Or(cmp.Compare(k.expires, other.expires), cmp.Compare(k.name, other.name))
}

func (k nameKey) Expired(now time.Duration) bool { return k.expires <= now }

func newNames(size func(*wire.NameRecord) int) names {
	return names{size: size, byName: btree.NewMap[string, *wire.NameRecord](0), byExpiry: fsm.NewMemory[nameKey, *wire.NameRecord]()}
}

func nameBytes(record *wire.NameRecord) int {
	const overhead = 384 // the record, its decision and its place in both trees
	return len(record.GetName()) + overhead
}

func (n *names) get(name string) *wire.NameRecord {
	record, _ := n.byName.Get(name)
	return record
}

// decision is what a request with this body hears under a name, or nil if that is free.
func (n *names) decision(name string, body []byte) *wire.Decision {
	record := n.get(name)
	if len(record.GetBody()) > 0 && len(body) > 0 && !bytes.Equal(record.GetBody(), body) {
		return &wire.Decision{Refusal: &wire.Refusal{
			Cause: api.Cause_name_reused, Reason: "the name was already used with other operations"}}
	}
	return record.GetDecision()
}

func (n *names) add(record *wire.NameRecord) {
	n.byName.Set(record.GetName(), record)
	n.byExpiry.Set(nameKey{time.Duration(record.GetExpires()), record.GetName()}, record)
	n.bytes += int64(n.size(record))
}

func (n *names) remove(name string) {
	if record, found := n.byName.Delete(name); found {
		n.byExpiry.Delete(nameKey{time.Duration(record.GetExpires()), name})
		n.bytes -= int64(n.size(record))
	}
}

func (n *names) expire(now time.Duration) {
	n.byExpiry.Expire(now, func(record *wire.NameRecord) {
		n.byName.Delete(record.GetName())
		n.bytes -= int64(n.size(record))
	})
}

func (n *names) snapshot() iter.Seq[[]*wire.NameRecord] {
	return fsm.Batches(values(n.byExpiry.Copy()), n.size)
}
