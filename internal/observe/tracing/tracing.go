// Package tracing adds a node's spans to the traces that its callers sample.
//
// A request that is not sampled has no span, not even an empty one, and costs
// no allocation here. A node that exports nothing still passes a trace on.
package tracing

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"
)

// header is W3C's, for HTTP and gRPC alike.
const header = "traceparent"

var (
	tracer = otel.Tracer("github.com/decree/decree")
	oneIn  atomic.Uint64
)

// SampleOneIn has Serve begin a trace for one in n of the calls that bring none, or for none if n is 0.
func SampleOneIn(n uint64) { oneIn.Store(n) }

// Span is a span, or nothing: the zero value ignores every call.
type Span struct{ span trace.Span }

func sampled(ctx context.Context) bool { return trace.SpanContextFromContext(ctx).IsSampled() }

func start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, Span) {
	ctx, span := tracer.Start(ctx, name, options...)
	return ctx, Span{span}
}

// Serve begins the span of a client's call.
func Serve(ctx context.Context, name string) (context.Context, Span) {
	if values := metadata.ValueFromIncomingContext(ctx, header); len(values) > 0 {
		ctx = Join(ctx, values[0])
	}
	if sampled(ctx) {
		return start(ctx, name, trace.WithSpanKind(trace.SpanKindServer))
	}
	if n := oneIn.Load(); n != 0 && rand.Uint64N(n) == 0 {
		return start(ctx, name, trace.WithSpanKind(trace.SpanKindServer), trace.WithNewRoot())
	}
	return ctx, Span{}
}

// Start begins a span within the context's.
func Start(ctx context.Context, name string) (context.Context, Span) {
	if !sampled(ctx) {
		return ctx, Span{}
	}
	return start(ctx, name)
}

// Call begins the span of a call to a service, and names it in the request's headers.
func Call(ctx context.Context, headers http.Header) Span {
	if !sampled(ctx) {
		return Span{}
	}
	ctx, span := start(ctx, http.MethodPost, trace.WithSpanKind(trace.SpanKindClient))
	headers.Set(header, Parent(ctx))
	return span
}

// Parent is the context's span as text that can be stored, or empty if it is not sampled.
func Parent(ctx context.Context) string {
	if !sampled(ctx) {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[header]
}

// Join puts a context into the trace that Parent named. It ignores other text, as W3C says to.
func Join(ctx context.Context, parent string) context.Context {
	if parent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{header: parent})
}

// Handler has each HTTP request join the trace that it names.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if parent := r.Header.Get(header); parent != "" {
			r = r.WithContext(Join(r.Context(), parent))
		}
		next.ServeHTTP(w, r)
	})
}

// Sampled tells whether it is worth working out what to Set.
func (s Span) Sampled() bool { return s.span != nil }

// Set adds an attribute, unless it is empty. Stored keys and values have no place in one.
func (s Span) Set(key, value string) {
	if s.span != nil && value != "" {
		s.span.SetAttributes(attribute.String(key, value))
	}
}

// SetNumber adds an attribute.
func (s Span) SetNumber(key string, value int) {
	if s.span != nil {
		s.span.SetAttributes(attribute.Int(key, value))
	}
}

// Fail marks the span as an error.
func (s Span) Fail(why string) {
	if s.span != nil {
		s.span.SetStatus(codes.Error, why)
	}
}

// End ends the span.
func (s Span) End() {
	if s.span != nil {
		s.span.End()
	}
}
