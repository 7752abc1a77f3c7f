package client

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
)

// A client works with one cluster, even if its endpoints lead to two. The other would apply
// a request again, call a commit aborted, or count a vote for a branch that it cannot find.

// bind takes the cluster of the first answer for good. It rejects a call that
// was under way by then and was answered by another.
func (c *Client) bind(trailer metadata.MD) error {
	for _, cluster := range trailer.Get(api.ClusterHeader) {
		if !c.cluster.CompareAndSwap(nil, &cluster) && *c.cluster.Load() != cluster {
			return status.Errorf(codes.Unavailable, "the node is in the cluster %.40q, and another endpoint in %.40q", cluster, *c.cluster.Load())
		}
	}
	return nil
}

// addressed has a node of another cluster refuse the call.
func (c *Client) addressed(ctx context.Context) context.Context {
	if cluster := c.cluster.Load(); cluster != nil {
		return metadata.AppendToOutgoingContext(ctx, api.ClusterHeader, *cluster)
	}
	return ctx
}
