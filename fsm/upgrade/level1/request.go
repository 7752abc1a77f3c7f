package level1

import (
	"bytes"
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// EndsRequest reports whether a refusal is the request's own, so that another
// attempt would not help.
func EndsRequest(cause api.Cause) bool { return cause == api.Cause_stale_read || ConsumesName(cause) }

// ConsumesName reports whether a refusal lies in the caller's operations. Other
// refusals come from timing, and leave the name free for another try.
func ConsumesName(cause api.Cause) bool {
	switch cause {
	case api.Cause_check_failed, api.Cause_out_of_bounds, api.Cause_not_a_number,
		api.Cause_overflow, api.Cause_too_large, api.Cause_quota, api.Cause_refused, api.Cause_wrong_resource:
		return true
	default:
		return false
	}
}

// decision returns a request's outcome, or nil. An outcome that it takes from
// the name becomes the request's own, and so holds after the name has expired.
func (s *State) decision(request *wire.Request) *wire.Decision {
	if own := s.requests.Decision(fsm.IDOf(request.GetId())); own != nil {
		return own
	}
	decision := s.names.decision(request.GetName(), request.GetBody())
	if decision != nil {
		s.recordByID(request, decision)
	}
	return decision
}

func (s *State) record(request *wire.Request, decision *wire.Decision) {
	s.recordByID(request, decision)
	if refusal := decision.GetRefusal(); request.GetName() != "" && (refusal == nil || ConsumesName(refusal.GetCause())) {
		s.names.add(&wire.NameRecord{Name: request.GetName(), Body: request.GetBody(), Decision: decision,
			Expires: int64(s.now) + s.clusterConfig.GetPlan().GetNameRetention()})
	}
}

// recordByID skips an expired id, under which an earlier outcome may be forgotten.
func (s *State) recordByID(request *wire.Request, decision *wire.Decision) {
	if id := fsm.IDOf(request.GetId()); !id.Expired(s.now) {
		s.requests.Record(id, decision)
	}
}

// names holds the names that are consumed.
type names struct {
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

func newNames() names {
	return names{byName: btree.NewMap[string, *wire.NameRecord](0), byExpiry: fsm.NewMemory[nameKey, *wire.NameRecord]()}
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
	n.bytes += int64(nameBytes(record))
}

func (n *names) expire(now time.Duration) {
	n.byExpiry.Expire(now, func(record *wire.NameRecord) {
		n.byName.Delete(record.GetName())
		n.bytes -= int64(nameBytes(record))
	})
}
