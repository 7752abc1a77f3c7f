package calendar

import (
	"strings"
	"testing"
	"time"
)

func TestTheTimesOfAnExpression(t *testing.T) {
	for _, each := range []struct{ why, cron, zone, times string }{
		{"UTC by default", "0 9 * * *", "", "2030-01-01T09:00:00Z 2030-01-02T09:00:00Z 2030-01-03T09:00:00Z"},
		{"a skipped time comes late", "30 2 * * *", "Europe/Berlin", "2030-03-30T01:30:00Z 2030-03-31T01:30:00Z 2030-04-01T00:30:00Z"},
		{"west of Greenwich too", "15,45 2 * * *", "America/New_York", "2030-03-09T07:45:00Z 2030-03-10T07:15:00Z 2030-03-10T07:45:00Z 2030-03-11T06:15:00Z"},
		{"by half an hour", "15,35 2 * * *", "Australia/Lord_Howe", "2030-10-05T12:00:00Z 2030-10-05T15:35:00Z 2030-10-05T15:45:00Z"},
		{"a repeated time comes once", "30 1 * * *", "America/New_York", "2030-11-02T05:30:00Z 2030-11-03T05:30:00Z 2030-11-04T06:30:00Z"},
		{"a skipped midnight", "@daily", "America/Havana", "2030-03-09T05:00:00Z 2030-03-10T05:00:00Z 2030-03-11T04:00:00Z"},
		{"every hour goes on through a repeated one", "0 * * * *", "Europe/Berlin", "2030-10-26T23:00:00Z 2030-10-27T00:00:00Z 2030-10-27T01:00:00Z 2030-10-27T02:00:00Z"},
		{"and through a skipped one", "*/30 * * * *", "Europe/Berlin", "2030-03-31T00:30:00Z 2030-03-31T01:00:00Z 2030-03-31T01:30:00Z 2030-03-31T02:00:00Z"},
		{"a zone off the hour", "@hourly", "Asia/Kolkata", "2030-01-01T00:00:00Z 2030-01-01T00:30:00Z 2030-01-01T01:30:00Z"},
		{"Sunday as 7, or a day of the month", " 0\t0  15 * 7 ", "", "2030-01-07T00:00:00Z 2030-01-13T00:00:00Z 2030-01-15T00:00:00Z 2030-01-20T00:00:00Z"},
		{"names", "0 0 * Feb MON-tue", "", "2030-01-01T00:00:00Z 2030-02-04T00:00:00Z 2030-02-05T00:00:00Z 2030-02-11T00:00:00Z"},
		{"a month's last day", "0 0 L * *", "", "2030-01-01T00:00:00Z 2030-01-31T00:00:00Z 2030-02-28T00:00:00Z"},
		{"an interval", "@every 90s", "Europe/Berlin", "2030-01-01T00:00:00Z 2030-01-01T00:01:30Z 2030-01-01T00:03:00Z"},
		{"never", "0 0 30 2 *", "", "2030-01-01T00:00:00Z 1970-01-01T00:00:00Z"},
	} {
		times, err := Parse(each.cron, each.zone)
		if err != nil {
			t.Errorf("%s: %v", each.why, err)
			continue
		}
		got := strings.Fields(each.times)
		for i := 1; i < len(got); i++ {
			before, _ := time.Parse(time.RFC3339, got[i-1])
			got[i] = time.UnixMilli(times.Next(before.UnixMilli())).UTC().Format(time.RFC3339)
		}
		if strings.Join(got, " ") != each.times {
			t.Errorf("%s: got %v, want %s", each.why, got, each.times)
		}
	}
}

func TestWhatIsRefused(t *testing.T) {
	for _, each := range [][3]string{{"* * * *", "", "fields"}, {"0 * * * * *", "", "fields"}, {"61 * * * *", "", "61"}, {"@every 1ms", "", "1s"},
		{"@reboot", "", "@reboot"}, {"@triggered", "", "@triggered"}, {"@every 1500ms", "", "whole seconds"}, {"TZ=UTC", "", "by itself"}, {"@daily", "Local", "unknown"}, {"@daily", "Berlin", "unknown"}, {"@daily", "../../etc/passwd", "unknown"}} {
		if _, err := Parse(each[0], each[1]); err == nil || !strings.Contains(err.Error(), each[2]) {
			t.Errorf("%q in %q gives %v, which should name %q", each[0], each[1], err, each[2])
		}
	}
}
