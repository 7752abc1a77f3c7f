package service

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

// ListServices implements api.ClusterServer.
func (c Cluster) ListServices(ctx context.Context, _ *api.ListServicesRequest) (*api.ServiceList, error) {
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	settings, err := c.settings(ctx)
	if err != nil {
		return nil, err
	}
	return c.caller.List(settings.GetServices()), nil
}

// AllowService implements api.ClusterServer.
func (c Cluster) AllowService(ctx context.Context, request *api.AllowServiceRequest) (*api.ServiceList, error) {
	return c.logRule(ctx, request.GetHost(), false)
}

// DenyService implements api.ClusterServer.
func (c Cluster) DenyService(ctx context.Context, request *api.DenyServiceRequest) (*api.ServiceList, error) {
	return c.logRule(ctx, request.GetHost(), true)
}

func (c Cluster) logRule(ctx context.Context, host string, denied bool) (*api.ServiceList, error) {
	rule, err := callout.NewRule(host, denied)
	if err != nil {
		return nil, invalid(err)
	}
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	settings, err := c.configure(ctx, "a change of the hosts, other than by --allow-service,", func(settings *wire.Settings) (err error) {
		if settings.Services, err = callout.WithRule(settings.GetServices(), rule); err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.caller.List(settings.GetServices()), nil
}
