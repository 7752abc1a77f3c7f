package callout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/decree/decree/api"
)

// Post sends a body to a URL as it stands. Only a 2xx is success.
func (c *Caller) Post(ctx context.Context, address string, header http.Header, body string) error {
	u, err := c.parse(address)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	header.Set("User-Agent", "decree")
	c.vouch(request, body)
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s: %w", u.Host, err)
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(io.LimitReader(response.Body, api.MaxResultBytes)) // the status has decided
	if response.StatusCode/100 == 2 {
		return nil
	}
	return errors.New(strings.TrimSuffix(fmt.Sprintf("%s answered %d %s: %.*s", u.Host, response.StatusCode, http.StatusText(response.StatusCode), errorBytes, reply), ": "))
}
