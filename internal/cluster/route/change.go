package route

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

// Change is Call for an operator's change, to which a group objects once it is made.
// If doubt is not nil, a try that failed may have made it, and an objection proves nothing.
func (r *Router) Change(ctx context.Context, call *wire.Call) (_ *wire.Result, doubt, _ error) {
	result, _, err := r.callLeader(ctx, call, func(failure error) {
		if !unlogged(failure) {
			doubt = fmt.Errorf("a first try was cut short (%w)", failure)
		}
	})
	return result, doubt, err
}

// unlogged reports whether a try failed before its command could reach a log.
// A replica that fails later has more to say, behind these words.
func unlogged(failure error) bool {
	redirect, ok := errors.AsType[*Redirect](failure)
	return errors.Is(failure, errPeerDown) || ok && slices.ContainsFunc([]string{NotHosted, replica.ErrNotLeader.Error(), replica.ErrBusy.Error()},
		func(reason string) bool { return strings.HasSuffix(redirect.Reason, reason) })
}
