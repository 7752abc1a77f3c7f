package callout

import (
	"errors"
	"net/http"
	"strconv"
	"time"
)

// maxRetryAfter keeps one mistaken header from stopping work for days.
const maxRetryAfter = 10 * time.Minute

// retryAfter reads the header of RFC 9110, section 10.2.3. One that is missing, malformed or past gives 0.
func retryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if text == "" {
		return 0
	}
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The date is by the service's clock, which may differ from ours.
	if sent, err := http.ParseTime(header.Get("Date")); err == nil {
		now = sent
	}
	return max(0, min(until.Sub(now), maxRetryAfter))
}
