package rm

import (
	"context"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// Result is what a client may be told.
type Result struct {
	Outcome api.Outcome
	// Refusal says why the outcome is not committed.
	Refusal *wire.Refusal
	// Replayed means that an earlier send decided it, so this one's reads do not count.
	Replayed bool
	// Reply is what that send has left under its name; see wire.Request.
	Reply []byte
	// Timestamp is a commit's, or 0 if level 1 has decided it.
	Timestamp uint64
}

// Decided is the result for a recorded outcome, which is the only source of
// "committed" and "aborted" for a request that writes.
func Decided(decision *wire.Decision, replayed bool) Result {
	if decision.GetRefusal() == nil {
		return Result{Outcome: api.Outcome_committed, Replayed: replayed, Reply: decision.GetReply(), Timestamp: decision.GetTimestamp()}
	}
	return Result{Outcome: api.Outcome_aborted, Refusal: decision.GetRefusal(), Replayed: replayed}
}

// Unknown is the result when no outcome was heard.
func Unknown(why *wire.Refusal) Result { return Result{Outcome: api.Outcome_unknown, Refusal: why} }

// Unavailable is the refusal that stands for a missing answer.
func Unavailable(err error) *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_unavailable, Reason: err.Error()}
}

// Expired says why nothing more can be learned of a request.
func Expired() *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_no_record, Reason: "the request's id has expired, and no outcome is on record"}
}

// Budget splits the time until ctx's deadline. Trying ends early, or when the
// caller leaves. Logging lasts to the deadline in any case, so that there is
// time to record an outcome, and to free locks at once.
func Budget(ctx context.Context) (trying, logging context.Context, cancel func()) {
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(api.DefaultTimeout)
	}
	trying, stopTrying := context.WithDeadline(ctx, TryUntil(deadline))
	logging, stopLogging := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	return trying, logging, func() { stopTrying(); stopLogging() }
}

// TryUntil is the end of Budget's time for trying.
func TryUntil(deadline time.Time) time.Time {
	const maxReserve = 500 * time.Millisecond
	return deadline.Add(-min(time.Until(deadline)/5, maxReserve))
}
