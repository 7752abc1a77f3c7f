package callout

import (
	"net/http"
	"testing"
	"time"
)

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		text, date string
		want       time.Duration
	}{
		{"90", "", 90 * time.Second},
		{"86400", "", maxRetryAfter},
		{"99999999999999999999999", "", maxRetryAfter},
		{"Thu, 01 Jan 2026 12:02:00 GMT", "", 2 * time.Minute},
		{"Thursday, 01-Jan-26 12:02:00 GMT", "never", 2 * time.Minute},
		{"Thu, 01 Jan 2026 09:00:30 GMT", "Thu, 01 Jan 2026 09:00:00 GMT", 30 * time.Second},
		{"Fri, 31 Dec 9999 23:59:59 GMT", "", maxRetryAfter},
		{"Thu, 01 Jan 2026 11:00:00 GMT", "", 0},
		{"", "", 0}, {"-1", "", 0}, {"soon", "", 0},
	} {
		if got := retryAfter(http.Header{"Retry-After": {c.text}, "Date": {c.date}}, now); got != c.want {
			t.Errorf("%q at %q gives %v, want %v", c.text, c.date, got, c.want)
		}
	}
}
