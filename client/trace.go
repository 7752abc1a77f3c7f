package client

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// The SDK traces a call whose context has a sampled span, with that span's own
// provider. So it needs no setting, and costs the other calls nothing.

func traced(ctx context.Context) bool { return trace.SpanContextFromContext(ctx).IsSampled() }

func tracerOf(ctx context.Context) trace.Tracer {
	return trace.SpanFromContext(ctx).TracerProvider().Tracer("github.com/decree/decree/client")
}

// inSpan gathers what follows under one span.
func inSpan(ctx context.Context, name string) (_ context.Context, end func()) {
	if !traced(ctx) {
		return ctx, func() {}
	}
	ctx, span := tracerOf(ctx).Start(ctx, name)
	return ctx, func() { span.End() }
}

func untraced(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
}

// tracedConn gives each call a span, and names it to the node.
type tracedConn struct {
	grpc.ClientConnInterface
	address string
}

func (c tracedConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	ctx, span := tracerOf(ctx).Start(ctx, strings.TrimPrefix(method, "/"),
		trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attribute.String("decree.endpoint", c.address)))
	defer span.End()
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	// Ours come first, since a node reads the first.
	ctx = metadata.NewOutgoingContext(ctx, metadata.Join(metadata.New(headers), outgoing))
	err := c.ClientConnInterface.Invoke(ctx, method, request, response, options...)
	if err != nil {
		span.SetStatus(codes.Error, status.Code(err).String())
	}
	return err
}
