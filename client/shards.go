package client

import (
	"context"

	"github.com/decree/decree/api"
)

// Shards lists the shards and the deciding groups, and tells how far a resize has got.
func (c *Client) Shards(ctx context.Context) (*api.Shards, error) {
	return operate(ctx, c, false, api.ClusterClient.ListShards, &api.ListShardsRequest{})
}

// Resize has the cluster head for another number of shards. The slots then move by themselves; see [Client.Shards].
func (c *Client) Resize(ctx context.Context, shards uint32) (*api.Shards, error) {
	return operate(ctx, c, true, api.ClusterClient.ResizeShards, &api.ResizeShardsRequest{Shards: shards})
}
