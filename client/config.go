package client

import (
	"context"

	"github.com/decree/decree/api"
)

// Config lists the settings that hold for the whole cluster.
func (c *Client) Config(ctx context.Context) (*api.Config, error) {
	return operate(ctx, c, false, api.ClusterClient.GetConfig, &api.GetConfigRequest{})
}

// SetConfig changes one, such as "quota" to "20GiB", with no restart. It needs the admin role.
func (c *Client) SetConfig(ctx context.Context, key, value string) (*api.Config, error) {
	return operate(ctx, c, true, api.ClusterClient.SetConfig, &api.SetConfigRequest{Key: key, Value: value})
}
