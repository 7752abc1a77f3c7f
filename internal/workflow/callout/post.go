package callout

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// StatusError is a reply that is not a 2xx.
type StatusError struct {
	Host   string
	Status int
	Body   []byte
	// RetryAfter is how long the service asked to be left alone, or 0.
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("%s answered %d %s: %.*s", e.Host, e.Status, http.StatusText(e.Status), errorBytes, e.Body), ": ")
}

// Post sends a body to a URL as it stands. Only a 2xx is success, and another reply is a *StatusError.
func (c *Caller) Post(ctx context.Context, address string, header http.Header, body string) error {
	u, err := c.parse(address)
	if err != nil {
		return err
	}
	answer, err := c.posts.send(ctx, c.request(http.MethodPost, u, header, body))
	switch {
	case answer.status == 0:
		return fmt.Errorf("%s: %w", u.Host, err)
	case answer.status/100 == 2:
		return nil
	}
	text, _ := answer.text() // the status says enough
	return &StatusError{u.Host, answer.status, text, retryAfter(answer.header, time.Now())}
}
