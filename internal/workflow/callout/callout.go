// Package callout makes a node's calls to services.
//
// Invariants:
//   - It calls only hosts that the operator allowed, through no proxy and no redirect.
//   - One Call is one request, so that its caller knows how many were made.
//   - A reply's body never decides what it means.
package callout

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/wire"
)

// Caller calls services. It is safe for concurrent use.
type Caller struct {
	policy
	pool, posts pool
	gates       sync.Map // a gate for each service that a relay has posted to
}

// New checks the settings. A private node is one that listens only on loopback.
func New(config Config, private bool) (*Caller, error) {
	policy, err := config.policy(private)
	if config.Dial == nil {
		config.Dial = new(net.Dialer).DialContext
	}
	return &Caller{policy: policy, pool: pool{calls: config.Calls, permit: policy.permit, tls: policy.TLS, tcp: config.Dial, lines: map[origin]*line{}},
		posts: pool{calls: postFactor * config.Calls, permit: policy.permit, tls: policy.TLS, tcp: config.Dial, lines: map[origin]*line{}}}, err
}

// Calls is how many calls one service gets at a time. More wait for a connection.
func (c *Caller) Calls() int { return c.pool.calls }

// Dial connects to a HOST:PORT that has passed Permit.
func (c *Caller) Dial(ctx context.Context, address string) (net.Conn, error) {
	return c.pool.tcp(ctx, "tcp", address)
}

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
	// Age is as in api.AgeHeader, or 0.
	Age time.Duration
	// Method is POST if it is empty.
	Method string
	// Headers have passed CheckHeader, and are each "Name: value".
	Headers []string
	// RefuseOn and FinalOn are as in wire.SagaPlan_Step.
	RefuseOn, FinalOn []uint32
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
	if err := c.AwaitRules(ctx); err != nil {
		return unsent(err.Error())
	}
	u, err := c.parse(r.URL)
	if err != nil {
		return unsent(err.Error())
	}
	u.RawQuery = strings.TrimPrefix(u.RawQuery+"&", "&") + r.query()
	header := http.Header{"Idempotency-Key": {r.GID + ":" + r.Branch + ":" + string(r.Op)}}
	if r.Body != "" {
		header["Content-Type"] = []string{"application/json"}
	}
	if r.Age > 0 {
		header[api.AgeHeader] = []string{strconv.Itoa(int(r.Age / time.Second))}
	}
	for _, field := range r.Headers {
		name, value, _ := strings.Cut(field, ": ")
		header.Set(name, value)
	}
	request := c.request(cmp.Or(r.Method, http.MethodPost), u, header, r.Body)
	span := tracing.Call(ctx, request.Header)
	defer span.End()
	span.Set("server.address", u.Host) // not the URL, which may hold a secret or a result
	answer, err := c.pool.send(ctx, request)
	if answer.status != 0 {
		span.SetNumber("http.response.status_code", answer.status)
	}
	if err != nil || answer.status >= http.StatusInternalServerError {
		span.Fail("the service failed, or did not answer")
	}
	if err == nil {
		return r.report(u.Host, answer)
	}
	why := u.Host + ": " + err.Error()
	if errors.Is(err, context.DeadlineExceeded) {
		why = u.Host + " did not answer in time"
	}
	if !answer.sent {
		return unsent(why)
	}
	return Failure(wire.SagaReport_FAILED, why)
}

func (c *Caller) request(method string, u *url.URL, header http.Header, body string) *http.Request {
	if header["User-Agent"] == nil {
		header["User-Agent"] = []string{"decree"}
	}
	request := &http.Request{Method: method, URL: u, Host: u.Host, Header: header, ContentLength: int64(len(body))}
	if body != "" {
		request.Body = io.NopCloser(strings.NewReader(body))
	}
	c.vouch(request, body)
	return request
}
