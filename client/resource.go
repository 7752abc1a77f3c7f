package client

import (
	"context"

	"github.com/decree/decree/api"
)

// Resources lists the SQL databases that the log has, and those in the answering node's flags.
func (c *Client) Resources(ctx context.Context) (*api.ResourceList, error) {
	return operate(ctx, c, false, api.ClusterClient.ListResources, &api.ListResourcesRequest{})
}

// AddResource gives the nodes a database, with no restart. It needs the admin role. The URL holds no password,
// but may name a file in the nodes' secrets directory, as in postgres://decree@db1/shop?password_file=orders.
// Without force it is refused if a node that is up cannot use it.
func (c *Client) AddResource(ctx context.Context, name, url string, force bool) (*api.ResourceList, error) {
	return operate(ctx, c, true, api.ClusterClient.AddResource, &api.AddResourceRequest{Name: name, Url: url, Force: force})
}

// SetResource changes a resource's URL, which is as for [Client.AddResource]. The name stays bound to its database.
func (c *Client) SetResource(ctx context.Context, name, url string, force bool) (*api.ResourceList, error) {
	return operate(ctx, c, true, api.ClusterClient.SetResource, &api.SetResourceRequest{Name: name, Url: url, Force: force})
}
