// Package otlp sends the process's spans to an OpenTelemetry collector.
package otlp

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"

	"github.com/decree/decree/internal/observe/buildinfo"
)

const (
	batchDelay = time.Second
	// flushTimeout is how long a collector that is down can hold up a node's exit.
	flushTimeout = 2 * time.Second
)

// Export sends spans over HTTP until stop is called. Those that the collector
// does not take in time are dropped, and delay no request.
func Export(ctx context.Context, endpoint, node string, logger *slog.Logger) (stop func(), _ error) {
	target, err := url.Parse(endpoint)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return nil, errors.New("expected the URL of an OTLP/HTTP collector, such as http://127.0.0.1:4318")
	}
	if target.User != nil || target.RawQuery != "" {
		return nil, errors.New("a user or a query in the URL is not sent; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	if strings.Trim(target.Path, "/") == "" {
		target.Path = "/v1/traces"
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("tracing failed", "error", err) }))
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(target.String()))
	if err != nil {
		return nil, err
	}
	about, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "decree"),
		attribute.String("service.instance.id", node), attribute.String("service.version", buildinfo.Version())), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	// Package tracing has sampled already, by the time that it asks for a span.
	provider := sdk.NewTracerProvider(sdk.WithSampler(sdk.AlwaysSample()), sdk.WithResource(about),
		sdk.WithBatcher(&quietExporter{SpanExporter: exporter, logger: logger}, sdk.WithBatchTimeout(batchDelay)))
	otel.SetTracerProvider(provider)
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			logger.Warn("the last spans were not sent", "error", err)
		}
	}, nil
}

// quietExporter logs when a collector stops and starts taking spans, and not at every batch.
type quietExporter struct {
	sdk.SpanExporter
	logger  *slog.Logger
	failing atomic.Bool
}

func (e *quietExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	switch failed := e.failing.Swap(err != nil); {
	case err != nil && !failed:
		e.logger.Warn("the trace collector takes no spans; they are dropped until it does", "error", err)
	case err == nil && failed:
		e.logger.Info("the trace collector is back")
	}
	return nil
}
