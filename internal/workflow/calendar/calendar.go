// Package calendar works out the times of a cron expression in a time zone.
package calendar

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"
	_ "time/tzdata" // a node may run where there are no files but its own

	cron "github.com/netresearch/go-cron"
)

// As in a crontab, a day of the month and one of the week are alternatives.
var parser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom | cron.DomL | cron.DowNth | cron.DowLast)

// Times is a parsed expression.
type Times struct {
	schedule cron.Schedule
	// zone is set if the schedule goes by the wall clock there. Otherwise it goes by the time that passes.
	zone *time.Location
}

// Parse takes an empty zone for UTC.
func Parse(expression, timeZone string) (Times, error) {
	zone, err := time.LoadLocation(timeZone)
	if err != nil || timeZone == "Local" { // that would differ from node to node
		return Times{}, fmt.Errorf("the time zone %q is unknown; give one such as Europe/Berlin", timeZone)
	}
	if strings.Contains(expression, "TZ=") {
		return Times{}, errors.New("give the time zone by itself, and not in the cron expression")
	}
	plain := strings.ToLower(strings.Join(strings.Fields(expression), " "))
	schedule, err := parser.Parse(plain)
	if err != nil {
		return Times{}, fmt.Errorf("the cron expression %q: %w", expression, err)
	}
	spec, byCalendar := schedule.(*cron.SpecSchedule)
	if !byCalendar {
		// The parser would round an interval, and has descriptors with no times at all.
		if interval, err := time.ParseDuration(strings.TrimPrefix(plain, "@every ")); err != nil || interval%time.Second != 0 {
			return Times{}, fmt.Errorf("the cron expression %q is no interval in whole seconds", expression)
		}
		return Times{schedule: schedule}, nil
	}
	const hours = 24
	if spec.Location = zone; bits.OnesCount64(spec.Hour&(1<<hours-1)) == hours {
		return Times{schedule: spec}, nil
	}
	spec.Location = time.UTC
	return Times{spec, zone}, nil
}

// Next returns the first time after one, or 0 if there is none within years. Both are in milliseconds.
//
// A time of day comes once on each of its days: also if the clocks pass it twice, and an hour late if they skip it.
func (t Times) Next(afterMs int64) int64 {
	after := time.UnixMilli(afterMs)
	if t.zone == nil {
		return max(0, t.schedule.Next(after).UnixMilli())
	}
	const longestShift = 3 * time.Hour
	var first time.Time
	// One that comes late may be overtaken by the next.
	for wall := t.schedule.Next(asWall(after.In(t.zone)).Add(-longestShift)); !wall.IsZero() && (first.IsZero() || wall.Before(asWall(first))); wall = t.schedule.Next(wall) {
		next := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), 0, 0, t.zone)
		// For a time that is skipped, Date may give one before the gap.
		if next = next.Add(max(0, wall.Sub(asWall(next)))); next.After(after) && (first.IsZero() || next.Before(first)) {
			first = next
		}
	}
	return max(0, first.UnixMilli())
}

// asWall is the time in UTC that reads the same.
func asWall(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}
