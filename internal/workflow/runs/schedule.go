package runs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/calendar"
	"github.com/decree/decree/rm/kv"
)

const (
	// maxMissed is how many times a schedule makes up for. More are likelier a wrong clock than an outage.
	maxMissed = 100
	// maxFiring is how many schedules start their runs together.
	maxFiring  = 32
	retryPause = 5 * time.Second
)

// runSchedules starts the runs that are due, until the term ends.
func (t *term) runSchedules(ctx context.Context) {
	// One that fails waits, and holds up no other.
	retries := map[string]int64{}
	for {
		var due []*api.Schedule
		now, next := time.Now().UnixMilli(), int64(math.MaxInt64)
		maps.DeleteFunc(retries, func(_ string, at int64) bool { return at <= now })
		t.view(func(s *workflow.State) {
			for schedule := range s.Schedules("") {
				if at := max(schedule.GetNextMs(), retries[schedule.GetName()]); at > now {
					next = min(next, at)
				} else if at != 0 {
					due, next = append(due, schedule), now
				}
			}
		})
		t.nextSchedule.Store(next)
		for i, err := range t.fireAll(ctx, due, now) {
			if err != nil && ctx.Err() == nil {
				t.Logger.Warn("a schedule cannot start its run yet", "schedule", due[i].GetName(), "error", err)
				retries[due[i].GetName()] = time.Now().Add(retryPause).UnixMilli()
			}
		}
		select {
		case <-t.rescheduled:
		case <-ctx.Done():
			return
		}
	}
}

func (t *term) fireAll(ctx context.Context, due []*api.Schedule, now int64) []error {
	failures := make([]error, len(due))
	var firing errgroup.Group
	firing.SetLimit(maxFiring)
	for i, schedule := range due {
		firing.Go(func() error { failures[i] = t.fire(ctx, schedule, now); return nil })
	}
	_ = firing.Wait() // none returns an error
	return failures
}

// fire starts a schedule's next run, and advances the schedule in the same transaction.
func (t *term) fire(ctx context.Context, schedule *api.Schedule, now int64) error {
	times, err := calendar.Parse(schedule.GetCron(), schedule.GetTimeZone())
	if err != nil {
		return err
	}
	start, _ := schedule.Start(schedule.GetNextMs()).Operation() // it was checked when it was set
	advanced := advance(schedule, times, now)
	change := &wire.RunOp{Operation: &api.WorkflowOperation{Name: schedule.GetName()}, Schedule: &wire.ScheduleChange{Schedule: advanced, Expected: schedule}}
	result := t.commit(ctx, []*wire.RunOp{change, kv.CompileRun(start)})
	// An unknown outcome has no operation at fault.
	if refusal := result.Refusal; refusal.GetCause() == api.Cause_check_failed && refusal.GetOperation() == 2 {
		change = proto.CloneOf(change)
		change.Schedule.Schedule.Error = refusal.GetReason()
		result = t.commit(ctx, []*wire.RunOp{change})
	}
	if result.Outcome == api.Outcome_committed || result.Refusal.GetCause() == api.Cause_check_failed { // it has changed meanwhile
		return nil
	}
	return errors.New(result.Refusal.GetReason())
}

// advance returns a schedule as it is once its next run has started.
func advance(schedule *api.Schedule, times calendar.Times, now int64) *api.Schedule {
	advanced := proto.CloneOf(schedule)
	advanced.LastMs, advanced.NextMs, advanced.Error = schedule.GetNextMs(), times.Next(schedule.GetNextMs()), ""
	for missed, at := 1, advanced.GetNextMs(); at != 0 && at <= now; missed, at = missed+1, times.Next(at) {
		if missed == maxMissed {
			advanced.NextMs, advanced.Error = times.Next(now), fmt.Sprintf("it had missed over %d times, and has made up for only the first", maxMissed)
			break
		}
	}
	return advanced
}

func schedulePage(s *workflow.State, request *api.ListSchedulesRequest) (page []*api.Schedule) {
	for schedule := range s.Schedules(request.GetAfter()) {
		if page = append(page, schedule); len(page) == api.MaxListedSchedules {
			break
		}
	}
	return page
}

func oneSchedule(s *workflow.State, name string) []*api.Schedule {
	if schedule := s.Schedule(name); schedule != nil {
		return []*api.Schedule{schedule}
	}
	return nil
}
