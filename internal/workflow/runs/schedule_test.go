package runs

import (
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/workflow/calendar"
)

func TestAScheduleMakesUpForAHundredMissedTimes(t *testing.T) {
	const minute = 60_000
	times, err := calendar.Parse("* * * * *", "")
	if err != nil {
		t.Fatal(err)
	}
	for missed, want := range map[int64]int{1: 1, 2: 2, maxMissed: maxMissed, maxMissed + 1: 1, 1_000_000: 1} {
		schedule, now, fired := &api.Schedule{NextMs: minute}, missed*minute, 0
		for ; schedule.GetNextMs() <= now; fired++ {
			schedule = advance(schedule, times, now)
		}
		if fired != want || schedule.GetNextMs() != now+minute || (schedule.GetError() != "") != (missed > maxMissed) {
			t.Errorf("for %d missed times it starts %d runs, want %d, and is then %v", missed, fired, want, schedule)
		}
	}
}
