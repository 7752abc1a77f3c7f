package coordinator

import (
	"iter"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// requests is the part that has each request's outcome, by its id and by its name.
type requests struct {
	*common
	byID     fsm.Requests
	names    names
	failures failures
}

func newRequests(c *common) *requests {
	return &requests{c, fsm.NewRequests(), names{rows: c.rows}, newFailures()}
}

// EndsRequest reports whether a refusal is the request's own, so that another
// attempt would not help.
func EndsRequest(cause api.Cause) bool {
	// A wrong database lies in the set-up. It consumes a name only if the caller aborts that name.
	return cause == api.Cause_stale_read || ConsumesName(cause) && cause != api.Cause_wrong_resource
}

// ConsumesName reports whether a refusal lies in the caller's operations. Other
// refusals come from timing, and leave the name free for another try.
func ConsumesName(cause api.Cause) bool {
	switch cause {
	case api.Cause_check_failed, api.Cause_out_of_bounds, api.Cause_not_a_number,
		api.Cause_overflow, api.Cause_too_large, api.Cause_quota, api.Cause_refused, api.Cause_wrong_resource,
		api.Cause_no_run, api.Cause_fenced:
		return true
	default:
		return false
	}
}

// decision returns a request's outcome, or nil. An outcome that it takes from
// the name becomes the request's own, and so holds after the name has expired.
func (r *requests) decision(attempt fsm.ID, request *wire.Request) *wire.Decision {
	if own := r.byID.Decision(fsm.IDOf(request.GetId())); own != nil {
		return own
	}
	decision := r.nameDecision(request, request.GetBody())
	if decision != nil {
		r.recordByID(attempt, request, decision)
	}
	return decision
}

// nameDecision is the outcome under a request's name, or nil. The body may be nil.
func (r *requests) nameDecision(request *wire.Request, body []byte) *wire.Decision {
	if request.GetNameElsewhere() {
		return request.GetSupersededBy()
	}
	return r.names.decision(request.GetName(), body)
}

func (r *requests) record(attempt fsm.ID, request *wire.Request, decision *wire.Decision) {
	r.recordByID(attempt, request, decision)
	if refusal := decision.GetRefusal(); request.GetName() != "" && (refusal == nil || ConsumesName(refusal.GetCause())) {
		if r.failures.remove(request.GetName()); !request.GetNameElsewhere() {
			r.names.add(request, decision, r.now)
		}
	}
}

// recordByID skips an expired id, under which an earlier outcome may be forgotten.
func (r *requests) recordByID(attempt fsm.ID, request *wire.Request, decision *wire.Decision) {
	if id := fsm.IDOf(request.GetId()); !id.Expired(r.now) {
		r.byID.RecordAt(placeOf(attempt, request), id, decision)
	}
}

// noteFailure remembers why an attempt aborted and left its name free. The attempt's own record is soon gone.
func (r *requests) noteFailure(name string, attempt *wire.Attempt) {
	if name == "" || attempt.GetRefusal() == nil || attempt.GetSupersededBy() != nil || r.names.get(name) != nil {
		return
	}
	r.failures.remove(name)
	r.failures.add(&wire.NameRecord{Name: name, Expires: int64(r.now + r.retention()),
		Decision: &wire.Decision{Attempt: attempt.GetId(), Refusal: attempt.GetRefusal()}})
	r.failures.trim(r.settings.GetQuota())
}

func (r *requests) tick() {
	r.byID.Expire(r.now)
	r.names.expire(r.now - r.retention())
	r.failures.expire(r.now)
}

func (r *requests) bytes() int64 { return r.byID.Bytes() + r.names.bytes + r.failures.bytes }

func (r *requests) snapshot() []iter.Seq[*chunk] {
	return []iter.Seq[*chunk]{
		oneChunk(&chunk{NameTotals: r.names.totals()}),
		fsm.Map(r.failures.snapshot(), func(b []*wire.NameRecord) *chunk { return &chunk{Failures: b} }),
		fsm.Map(r.byID.Snapshot(), func(b []*wire.RequestRecord) *chunk { return &chunk{Requests: b} })}
}

func (r *requests) restore(from *chunk) error {
	if totals := from.GetNameTotals(); totals != nil {
		r.names.restore(totals)
	}
	for _, record := range from.GetNames() {
		r.names.add(&wire.Request{Name: record.GetName(), Body: record.GetBody()}, record.GetDecision(), time.Duration(record.GetExpires())-r.retention())
	}
	for _, record := range from.GetFailures() {
		r.failures.add(record)
	}
	r.byID.Restore(from.GetRequests())
	return nil
}
