package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/calendar"
)

// planned checks a schedule, and returns it with its first time.
func planned(asked *api.Schedule) (*api.Schedule, error) {
	if err := asked.Validate(); err != nil {
		return nil, err
	}
	times, err := calendar.Parse(asked.GetCron(), asked.GetTimeZone())
	if err != nil {
		return nil, err
	}
	schedule := proto.CloneOf(asked)
	if schedule.NextMs, schedule.LastMs, schedule.Error = times.Next(time.Now().UnixMilli()), 0, ""; schedule.GetNextMs() == 0 {
		return nil, fmt.Errorf("the cron expression %q has no time in the next years", asked.GetCron())
	}
	return schedule, nil
}

// changeSchedule takes nil to remove one.
func (s *workflows) changeSchedule(ctx context.Context, name string, schedule *api.Schedule, expires int64, nonce []byte) error {
	ctx, done, err := s.admit(ctx, 0, len(schedule.GetInput()))
	if err != nil {
		return err
	}
	defer done()
	id, err := s.idOf(ctx, expires, nonce)
	if err != nil {
		return err
	}
	return s.commit(ctx, id, &wire.RunOp{Operation: &api.WorkflowOperation{Name: name}, Schedule: &wire.ScheduleChange{Schedule: schedule}})
}

// SetSchedule implements api.DecreeServer.
func (s *workflows) SetSchedule(ctx context.Context, request *api.SetScheduleRequest) (*api.Schedule, error) {
	schedule, err := planned(request.GetSchedule())
	if err := s.check(ctx, err); err != nil {
		return nil, err
	}
	name := schedule.GetName()
	if err := s.changeSchedule(ctx, name, schedule, request.GetExpiresNs(), request.GetNonce()); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, workerTimeout)
	defer cancel()
	answer, err := s.ask(ctx, name, &wire.RunCall{Kind: &wire.RunCall_Schedule{Schedule: name}})
	if len(answer.GetSchedules()) == 0 {
		return nil, unshown(cmp.Or(err, errors.New("it has been removed since")))
	}
	return answer.GetSchedules()[0], nil
}

// RemoveSchedule implements api.DecreeServer.
func (s *workflows) RemoveSchedule(ctx context.Context, request *api.RemoveScheduleRequest) (*api.RemoveScheduleResponse, error) {
	if err := s.check(ctx, api.ValidateWorkflowText("schedule's name", request.GetName())); err != nil {
		return nil, err
	}
	return &api.RemoveScheduleResponse{}, s.changeSchedule(ctx, request.GetName(), nil, request.GetExpiresNs(), request.GetNonce())
}

// ListSchedules implements api.DecreeServer.
func (s *workflows) ListSchedules(ctx context.Context, request *api.ListSchedulesRequest) (*api.ListSchedulesResponse, error) {
	if err := s.check(ctx, api.ValidateWorkflowText("schedule's name", cmp.Or(request.GetAfter(), "first"))); err != nil {
		return nil, err
	}
	pages, err := askAll(ctx, s, &wire.RunCall{Kind: &wire.RunCall_Schedules{Schedules: &api.ListSchedulesRequest{After: request.GetAfter()}}}, (*wire.RunAnswer).GetSchedules)
	if err != nil {
		return nil, err
	}
	all := slices.Concat(pages...)
	slices.SortFunc(all, func(a, b *api.Schedule) int { return cmp.Compare(a.GetName(), b.GetName()) })
	if len(all) < api.MaxListedSchedules {
		return &api.ListSchedulesResponse{Schedules: all}, nil
	}
	return &api.ListSchedulesResponse{Schedules: all[:api.MaxListedSchedules], Next: all[api.MaxListedSchedules-1].GetName()}, nil
}
