// Package callout makes a node's calls to services.
//
// Invariants:
//   - It calls only hosts that the operator allowed, through no proxy and no redirect.
//   - One Call is one request, so that its caller knows how many were made.
//   - The status code alone decides what a reply means.
package callout

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/document"
	"github.com/decree/decree/internal/tracing"
	"github.com/decree/decree/internal/wire"
)

// errorBytes keeps a failure, which is logged with every try, to a line.
const errorBytes = 300

// Caller calls services. It is safe for concurrent use.
type Caller struct {
	policy
	pool, posts pool
	gates       sync.Map // a gate for each service that a relay has posted to
}

// New checks the settings. A private node is one that listens only on loopback.
func New(config Config, private bool) (*Caller, error) {
	policy, err := config.policy(private)
	return &Caller{policy: policy, pool: pool{calls: config.Calls, lines: map[origin]*line{}},
		posts: pool{calls: postFactor * config.Calls, lines: map[origin]*line{}}}, err
}

// Calls is how many calls one service gets at a time. More wait for a connection.
func (c *Caller) Calls() int { return c.pool.calls }

// Service names the host and port that a URL leads to. What follows them need not be valid yet.
func Service(address string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	if end := strings.IndexAny(rest, "/?"); end >= 0 {
		rest = rest[:end]
	}
	return serviceOf(&url.URL{Scheme: scheme, Host: rest}).String()
}

// Request is one call. GID and Branch are safe in a URL and in a header as they are.
type Request struct {
	URL, Body   string
	GID, Branch string
	Op          api.CallOp
}

func (r Request) query() string {
	kind := "saga"
	if r.Op == api.OpTry || r.Op == api.OpConfirm || r.Op == api.OpCancel {
		kind = "tcc"
	}
	return "gid=" + r.GID + "&trans_type=" + kind + "&branch_id=" + r.Branch + "&op=" + string(r.Op)
}

// Call makes one try, and returns its report with no turn.
func (c *Caller) Call(ctx context.Context, r Request) *wire.SagaReport {
	u, err := c.parse(r.URL)
	if err != nil {
		return Failure(wire.SagaReport_FAILED, err.Error())
	}
	u.RawQuery = strings.TrimPrefix(u.RawQuery+"&", "&") + r.query()
	request := c.request(u, http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {r.GID + ":" + r.Branch + ":" + string(r.Op)}}, r.Body)
	span := tracing.Call(ctx, request.Header)
	defer span.End()
	span.Set("server.address", request.Host) // not the URL, which may hold a secret or a result
	answer, err := c.pool.send(ctx, request)
	if answer.status != 0 {
		span.SetNumber("http.response.status_code", answer.status)
	}
	if err != nil || answer.status >= http.StatusInternalServerError {
		span.Fail("the service failed, or did not answer")
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return Failure(wire.SagaReport_FAILED, request.Host+" did not answer in time")
	case err != nil:
		return Failure(wire.SagaReport_FAILED, request.Host+": "+err.Error())
	}
	return reportOf(request.Host, answer.status, answer.body)
}

func (c *Caller) request(u *url.URL, header http.Header, body string) *http.Request {
	header["User-Agent"] = []string{"decree"}
	request := &http.Request{Method: http.MethodPost, URL: u, Host: u.Host, Header: header, ContentLength: int64(len(body))}
	if body != "" {
		request.Body = io.NopCloser(strings.NewReader(body))
	}
	c.vouch(request, body)
	return request
}

func reportOf(host string, status int, body []byte) *wire.SagaReport {
	if status/100 == 2 {
		return Success(body)
	}
	why := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", host, status, http.StatusText(status)))
	if text := bytes.TrimSpace(body); len(text) > 0 {
		why += ": " + string(text[:min(len(text), errorBytes)])
	}
	switch status {
	case http.StatusConflict:
		return Failure(wire.SagaReport_REFUSED, why)
	case http.StatusTooEarly:
		return &wire.SagaReport{Outcome: wire.SagaReport_WORKING}
	default:
		return Failure(wire.SagaReport_FAILED, why)
	}
}

// Success reports a try that worked. A result that is not JSON becomes a JSON string.
func Success(result []byte) *wire.SagaReport {
	report := &wire.SagaReport{Outcome: wire.SagaReport_DONE}
	var compact bytes.Buffer
	switch {
	case len(result) > api.MaxResultBytes:
		report.Error = fmt.Sprintf("its result passed the limit of %d KiB, and was not kept", api.MaxResultBytes>>10)
	case len(bytes.TrimSpace(result)) == 0:
	case utf8.Valid(result) && json.Compact(&compact, result) == nil:
		report.Result = compact.String()
	default:
		report.Result = document.Value{Kind: document.String, Text: string(result)}.JSON()
	}
	return report
}

// Failure reports a try that did not work, in one printable line.
func Failure(outcome wire.SagaReport_Outcome, why string) *wire.SagaReport {
	why = strings.Join(strings.FieldsFunc(why, func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }), " ")
	return &wire.SagaReport{Outcome: outcome, Error: strings.ToValidUTF8(why[:min(len(why), errorBytes)], "")}
}
