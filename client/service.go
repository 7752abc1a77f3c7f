package client

import (
	"context"

	"github.com/decree/decree/api"
)

// Services lists the hosts that the log allows or denies, and those in the answering node's flags.
func (c *Client) Services(ctx context.Context) (*api.ServiceList, error) {
	return operate(ctx, c, false, api.ClusterClient.ListServices, &api.ListServicesRequest{})
}

// AllowService lets sagas, TCC and relays call HOST or *.DOMAIN, with or without :PORT. It needs the admin role.
func (c *Client) AllowService(ctx context.Context, host string) (*api.ServiceList, error) {
	return operate(ctx, c, true, api.ClusterClient.AllowService, &api.AllowServiceRequest{Host: host})
}

// DenyService stops the calls to a host, whatever has allowed them. It needs the admin role.
func (c *Client) DenyService(ctx context.Context, host string) (*api.ServiceList, error) {
	return operate(ctx, c, true, api.ClusterClient.DenyService, &api.DenyServiceRequest{Host: host})
}
