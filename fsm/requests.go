package fsm

import (
	"iter"
	"time"

	"github.com/decree/decree/internal/wire"
)

// RecordBytes is what a remembered id counts toward a group's quota.
const RecordBytes = 96

// Requests is a deciding group's record of final outcomes, by request id.
type Requests struct {
	memory Memory[ID, decision]
}

// decision is a wire.Decision without the weight: there is one for every recent request.
type decision struct {
	attempt   ID
	refusal   *wire.Refusal
	timestamp uint64
	place     Place
}

// NewRequests returns an empty record.
func NewRequests() Requests { return Requests{NewMemory[ID, decision]()} }

// Decision returns a request's outcome, or nil.
func (r Requests) Decision(request ID) *wire.Decision {
	found, ok := r.memory.Get(request)
	if !ok {
		return nil
	}
	return found.wire()
}

// Record stores the outcome of a request that has none.
func (r Requests) Record(request ID, d *wire.Decision) { r.RecordAt(0, request, d) }

// RecordAt is Record for an outcome that moves with a place. One with none is copied to every receiver.
func (r Requests) RecordAt(place Place, request ID, d *wire.Decision) {
	r.memory.Set(request, decision{IDOf(d.GetAttempt()), d.GetRefusal(), d.GetTimestamp(), place})
}

// LastExpiry is the time by which all on record have expired, or 0.
func (r Requests) LastExpiry() time.Duration {
	last, _ := r.memory.tree.Max()
	return last.key.Expires
}

// Moving returns some of the records that go with a move, from an id on, and where to go on. That is nil at the end.
func (r Requests) Moving(move *wire.Move, from ID) (records []*wire.RequestRecord, next *ID) {
	looked := 0
	for id, d := range r.memory.From(from) {
		if looked++; looked > 64*chunkRecords || len(records) == 8*chunkRecords {
			return records, &id
		}
		if d.place == 0 || d.place.In(move) {
			records = append(records, d.record(id))
		}
	}
	return records, nil
}

// Expire forgets the requests that can no longer commit.
func (r Requests) Expire(now time.Duration) { r.memory.Expire(now, nil) }

// Bytes is what the record counts toward the quota.
func (r Requests) Bytes() int64 { return int64(r.memory.Len()) * RecordBytes }

// Snapshot freezes the record, and yields it in batches that fit a chunk.
func (r Requests) Snapshot() iter.Seq[[]*wire.RequestRecord] {
	frozen := r.memory.Copy()
	return Batches(func(yield func(*wire.RequestRecord) bool) {
		for id, d := range frozen.All() {
			if !yield(d.record(id)) {
				return
			}
		}
	}, func(*wire.RequestRecord) int { return RecordBytes })
}

// Restore adds a batch from a snapshot, or from a move.
func (r Requests) Restore(records []*wire.RequestRecord) {
	for _, record := range records {
		r.RecordAt(Place(record.GetPlace()), IDOf(record.GetRequest()), record.GetDecision())
	}
}

func (d decision) wire() *wire.Decision {
	return &wire.Decision{Attempt: d.attempt.Wire(), Refusal: d.refusal, Timestamp: d.timestamp}
}

func (d decision) record(id ID) *wire.RequestRecord {
	return &wire.RequestRecord{Request: id.Wire(), Decision: d.wire(), Place: uint32(d.place)}
}
