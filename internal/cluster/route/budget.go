package route

import (
	"context"
	"errors"

	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/wire"
)

// count charges a result to the call that it is for, before anything is made of it.
func count(ctx context.Context, call *wire.Call, result *wire.Result) error {
	// A backup pays for its pieces ahead, since it cannot ask for one again.
	if call.GetCut() != nil {
		return nil
	}
	if lease := budget.From(ctx); lease != nil {
		if cost := budget.OfResult(result) + budget.OfPacked(result.GetCoordinator().GetDecision().GetReply()); cost > 0 {
			return lease.CoverPart(call.GetGroup(), cost)
		}
	}
	return nil
}

// passOnRefusal ends a client's call if a peer had no room for its result. The node's own work tries again.
func passOnRefusal(ctx context.Context, failure error) error {
	if redirect, ok := errors.AsType[*Redirect](failure); ok && redirect.Reason == budget.ErrFull.Error() && budget.From(ctx) != nil {
		return budget.From(ctx).Refuse()
	}
	return nil
}
