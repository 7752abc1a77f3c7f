package callout

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Post sends a body to a URL as it stands. Only a 2xx is success.
func (c *Caller) Post(ctx context.Context, address string, header http.Header, body string) error {
	u, err := c.parse(address)
	if err != nil {
		return err
	}
	answer, err := c.posts.send(ctx, c.request(u, header, body))
	switch {
	case answer.status == 0:
		return fmt.Errorf("%s: %w", u.Host, err)
	case answer.status/100 == 2:
		return nil
	}
	return errors.New(strings.TrimSuffix(fmt.Sprintf("%s answered %d %s: %.*s", u.Host, answer.status, http.StatusText(answer.status), errorBytes, answer.body), ": "))
}
