package monitoring

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// collector takes the spans of the nodes and of the test, over OTLP.
type collector struct {
	*httptest.Server
	mu    sync.Mutex
	spans map[string]*otlp.Span // by id
}

func startCollector(t *testing.T) *collector {
	t.Helper()
	c := &collector{spans: map[string]*otlp.Span{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", func(_ http.ResponseWriter, r *http.Request) {
		var batch otlp.TracesData // laid out as the request is
		if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &batch) != nil {
			return // its node was killed
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, resource := range batch.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				for _, span := range scope.GetSpans() {
					c.spans[hex.EncodeToString(span.GetSpanId())] = span
				}
			}
		}
	})
	c.Server = httptest.NewServer(mux)
	t.Cleanup(c.Close)
	return c
}

// inSpan runs work as an instrumented application would.
func (c *collector) inSpan(t *testing.T, name string, work func(context.Context) error) {
	t.Helper()
	exporter, err := otlptracehttp.New(t.Context(), otlptracehttp.WithEndpointURL(c.URL+"/v1/traces"))
	must(t, err)
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter))
	ctx, span := provider.Tracer("application").Start(clustertest.Context(t), name)
	must(t, work(ctx))
	span.End()
	must(t, provider.Shutdown(t.Context()))
}

// paths has a line for each span: the names from its root down, and then its attributes and id.
func (c *collector) paths() (paths []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, span := range c.spans {
		path := span.GetName() + ":"
		for above := span; len(above.GetParentSpanId()) > 0; {
			above = c.spans[hex.EncodeToString(above.GetParentSpanId())]
			path = above.GetName() + " > " + path
		}
		for _, attribute := range span.GetAttributes() {
			path += " " + attribute.GetKey() + "=" + attribute.GetValue().GetStringValue()
		}
		paths = append(paths, strings.ReplaceAll(path, "decree.v1.Decree/", "")+" "+span.GetStatus().GetMessage()+" id="+id)
	}
	slices.Sort(paths)
	return paths
}

func (c *collector) expect(t *testing.T, path string, details ...string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		paths := c.paths()
		if !slices.ContainsFunc(paths, func(line string) bool {
			return strings.HasPrefix(line, path+":") && !slices.ContainsFunc(details, func(detail string) bool { return !strings.Contains(line, detail) })
		}) {
			return fmt.Errorf("no span is %s with %q, among:\n%s", path, details, strings.Join(paths, "\n"))
		}
		return nil
	})
}

func TestATraceRunsFromTheSDKThroughPrepareAndDecision(t *testing.T) {
	t.Parallel()
	traces := startCollector(t)
	c, s := clustertest.Start(t, 1, "--trace-endpoint", traces.URL), startService(t)
	for range 100 { // after which the client's calls share a stream
		c.Do(t, transfer()...)
	}
	var result client.Result
	traces.inSpan(t, "checkout", func(ctx context.Context) (err error) {
		result, err = c.Client.TransactNamed(ctx, "order-1", func(tx *client.Tx) error {
			tx.Put("alice", "secret")
			tx.Put("bob", "secret")
			return nil
		})
		return err
	})
	const execute = "checkout > decree.Transact > Execute > Execute"
	traces.expect(t, execute, "decree.outcome=committed", "decree.name=order-1")
	traces.expect(t, execute+" > prepare", "decree.participant="+result.Shards[0])
	traces.expect(t, execute+" > prepare", "decree.participant="+result.Shards[1])
	traces.expect(t, execute+" > decide", "decree.attempt.state=staged")

	traces.inSpan(t, "refund", func(ctx context.Context) error {
		_, _ = c.Client.Do(ctx, transfer()...) // its span says how it ended
		return nil
	})
	traces.expect(t, "refund > Execute > Execute", "decree.outcome=aborted", "decree.cause=not_a_number")

	traces.inSpan(t, "book", func(ctx context.Context) error {
		open, err := c.Client.Begin(ctx, client.BeginOptions{})
		must(t, err)
		_, err = open.Try(ctx, client.Reservation{Try: s.URL + "/ok?key=secret", Confirm: s.URL + "/ok", Cancel: s.URL + "/ok"})
		must(t, err)
		_, err = open.Commit(ctx)
		return err
	})
	traces.expect(t, "book > Try > Try > prepare > POST")
	traces.expect(t, "book > Try > Try > prepare > saga confirm > POST")
	traces.expect(t, "book > Commit > Commit > decide", "decree.attempt.state=committed")
	traces.expect(t, "book > Commit > Commit > finish")
	for _, path := range traces.paths() {
		if root, _, _ := strings.Cut(strings.Replace(path, ":", " ", 1), " "); !slices.Contains([]string{"checkout", "refund", "book"}, root) {
			t.Errorf("nobody sampled %s", path)
		}
		if strings.Contains(path, "secret") || strings.Contains(path, "alice") {
			t.Errorf("a key or a value shows in %s", path)
		}
	}
}

func TestASagasTraceOutlastsItsLeader(t *testing.T) {
	t.Parallel()
	traces := startCollector(t)
	c, s := clustertest.Start(t, 3, "--trace-endpoint", traces.URL), startService(t)
	traces.inSpan(t, "order", func(ctx context.Context) error {
		_, err := c.Client.StartSaga(ctx, "order-1", client.Saga{Steps: []client.Step{
			{Name: "hold", Txn: transfer()}, s.step("reserve", "/ok", "{}"), {Name: "wait", Signal: "go"}, s.step("charge", "/refuse", "{}")}})
		return err
	})
	const start = "order > StartSaga > StartSaga"
	traces.expect(t, start+" > saga action > decide")
	traces.expect(t, start+" > saga action", "decree.step=reserve", "decree.result=done")

	localcluster.Kill(c.LeaderOf(t, "coordinator"))
	_, err := c.Client.SignalSaga(t.Context(), "order-1", "go", nil)
	must(t, err)
	traces.expect(t, start+" > saga action", "decree.step=charge", "decree.result=refused")
	traces.expect(t, start+" > saga compensate", "decree.step=reserve")
	parent, _ := s.parents.Load("/refuse")
	fields := strings.Split(fmt.Sprint(parent), "-")
	if len(fields) != 4 {
		t.Fatalf("the service got the traceparent %q", parent)
	}
	traces.expect(t, start+" > saga action > POST", "id="+fields[2])
}

func TestANodeJoinsATraceOverHTTPAndBeginsItsOwn(t *testing.T) {
	t.Parallel()
	traces := startCollector(t)
	c := clustertest.Start(t, 1, "--trace-endpoint", traces.URL, "--trace-one-in", "1")
	c.Do(t, transfer()...)
	traces.expect(t, "Execute > decide")
	traces.inSpan(t, "web", func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.Nodes[0].HTTP+"/v1/txn", strings.NewReader(`{"operations": [{"get": {"key": "k"}}]}`))
		must(t, err)
		request.Header.Set("Content-Type", "application/json")
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(request.Header))
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		return response.Body.Close()
	})
	traces.expect(t, "web > Execute", "decree.outcome=committed")
}

func TestACollectorThatRefusesSpansIsReportedOnceAndFailsNoRequest(t *testing.T) {
	t.Parallel()
	var batches atomic.Int32
	refuser := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		batches.Add(1)
		w.WriteHeader(http.StatusBadRequest)
	}))
	t.Cleanup(refuser.Close)
	c := clustertest.Start(t, 1, "--trace-endpoint", refuser.URL, "--trace-one-in", "1")
	clustertest.Eventually(t, func() error {
		if c.Do(t, transfer()...); batches.Load() < 3 {
			return errors.New("too few batches have come")
		}
		return nil
	})
	if log := c.Nodes[0].Log(); strings.Count(log, "WARN") != 1 || !strings.Contains(log, "takes no spans") {
		t.Errorf("the log is:\n%s", log)
	}
}
