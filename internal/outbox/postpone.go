package outbox

import (
	"errors"
	"fmt"
	"time"

	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

// postpone puts a failing event's next try off, if its webhook's Retry-After asks for longer than the back-off.
// The event's sender calls it before it releases the aggregate, so no try can start in between.
func (b *board) postpone(pending *wire.Pending, failure error, now time.Time) {
	reply, ok := errors.AsType[*callout.StatusError](failure)
	if !ok {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	f, due := b.failing[pending.GetEvent().GetAggregateid()], now.Add(reply.RetryAfter)
	// A zero time is an operator's retry, which wins.
	if f != nil && !f.due.IsZero() && due.After(f.due) {
		f.due, f.why = due, fmt.Sprintf("%s (Retry-After: %v)", f.why, reply.RetryAfter.Round(time.Second))
	}
}
