package client

import (
	"context"

	"github.com/decree/decree/api"
)

// SetSchedule adds or replaces a schedule, and returns it with its next time. That stays if the cron expression and the time zone do.
func (c *Client) SetSchedule(ctx context.Context, schedule *api.Schedule) (*api.Schedule, error) {
	if err := schedule.Validate(); err != nil {
		return nil, invalid(err)
	}
	request := &api.SetScheduleRequest{Schedule: schedule}
	return changeOnce(ctx, c, api.DecreeClient.SetSchedule, request, &request.ExpiresNs, &request.Nonce)
}

// RemoveSchedule leaves the schedule's runs as they are. The error is ErrNotFound if there is none.
func (c *Client) RemoveSchedule(ctx context.Context, name string) error {
	if err := api.ValidateWorkflowText("schedule's name", name); err != nil {
		return invalid(err)
	}
	request := &api.RemoveScheduleRequest{Name: name}
	_, err := changeOnce(ctx, c, api.DecreeClient.RemoveSchedule, request, &request.ExpiresNs, &request.Nonce)
	return err
}

// Schedules lists them all, by name.
func (c *Client) Schedules(ctx context.Context) (all []*api.Schedule, _ error) {
	for request := (&api.ListSchedulesRequest{}); ; {
		page, err := ask(ctx, c, api.DecreeClient.ListSchedules, request)
		if err != nil {
			return nil, err
		}
		if all, request.After = append(all, page.GetSchedules()...), page.GetNext(); page.GetNext() == "" {
			return all, nil
		}
	}
}
