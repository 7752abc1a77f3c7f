package client

import (
	"context"
	"errors"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/pace"
)

// leaseAfter leaves time to log a lease within the second that recovery waits for a prepared branch's vote.
const leaseAfter = 400 * time.Millisecond

// keepRequestLease tells the cluster that a request's caller lives, until ctx or the request ends.
func (c *Client) keepRequestLease(ctx context.Context, id *api.RequestId) {
	ctx = untraced(ctx)
	for {
		response, err := ask(ctx, c, api.DecreeClient.Renew, &api.RenewRequest{RequestId: id})
		if response.GetEnded() != nil || errors.Is(err, ErrInvalid) || !pace.Pause(ctx, renewInterval) {
			return // Execute finds out
		}
	}
}
