package workflow

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// A schedule's times are worked out by nodes, whose tables of time zones may differ. The state only sees to it that each
// is taken once: its run starts in the transaction that advances the schedule, which names the schedule as it has read it.

func scheduleKey(name string) string { return fsm.ScheduleTable + name }

// Schedule returns nil if there is none.
func (s *State) Schedule(name string) *api.Schedule {
	return decode[api.Schedule](s.rows.Get(scheduleKey(name)))
}

// Schedules yields those behind a name, in order.
func (s *State) Schedules(after string) iter.Seq[*api.Schedule] {
	return func(yield func(*api.Schedule) bool) {
		if s.schedules == 0 {
			return
		}
		for _, row := range s.rows.Ascend(scheduleKey(after)+"\x00", fsm.After(fsm.ScheduleTable)) {
			if !yield(decode[api.Schedule](row)) {
				return
			}
		}
	}
}

// schedule checks a change, and returns it as it is to be committed.
func (d *Draft) schedule(op *wire.RunOp) (*wire.RunOp, *wire.Refusal) {
	name, asked := op.GetOperation().GetName(), op.GetSchedule()
	old, next := d.state.Schedule(name), proto.CloneOf(asked.GetSchedule())
	switch {
	case asked.GetExpected() != nil && !proto.Equal(old, asked.GetExpected()):
		return nil, refuse(api.Cause_check_failed, "the schedule %q has changed", name)
	case old == nil && next == nil:
		return nil, refuse(api.Cause_no_run, "there is no schedule %q", name)
	case old == nil && d.state.schedules >= api.MaxSchedules:
		return nil, refuse(api.Cause_too_large, "the shard has %d schedules, which is the limit", api.MaxSchedules)
	case old == nil:
		d.Growth += int64(proto.Size(next))
	case next != nil && asked.GetExpected() == nil:
		next.LastMs = old.GetLastMs()
		// A program may set its schedules at each start, just as one is due.
		if next.GetCron() == old.GetCron() && next.GetTimeZone() == old.GetTimeZone() && old.GetNextMs() != 0 {
			next.NextMs, next.Error = old.GetNextMs(), old.GetError()
		}
	}
	return &wire.RunOp{Operation: op.GetOperation(), Schedule: &wire.ScheduleChange{Schedule: next}}, nil
}

// setSchedule takes nil to remove one.
func (s *State) setSchedule(name string, schedule *api.Schedule) {
	if s.Schedule(name) != nil {
		s.schedules--
	}
	if s.touched.schedules++; schedule == nil {
		s.set(scheduleKey(name), nil)
		return
	}
	s.schedules++
	s.set(scheduleKey(name), schedule)
}

// pause takes a schedule that may be nil.
func pause(schedule *api.Schedule) {
	if schedule != nil {
		schedule.NextMs, schedule.Error = 0, "it is from a backup, and the old cluster may have started its next runs; set it again to go on from now"
	}
}
