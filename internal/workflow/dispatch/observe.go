package dispatch

import (
	"context"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/sagas"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/wire"
)

// Observe makes a try, counted, and in the trace that its record was started in. No report means success.
func Observe(ctx context.Context, saga *wire.Saga, op api.CallOp, try func(context.Context) *wire.SagaReport) *wire.SagaReport {
	ctx, span := spanOf(ctx, saga, op)
	defer span.End()
	start, result := time.Now(), wire.SagaReport_DONE
	report := try(ctx)
	if report != nil {
		result = report.GetOutcome()
	}
	metrics.Tried(op, start, result)
	if span.Sampled() {
		// Not the report's error, which quotes the service's reply.
		if span.Set("decree.result", strings.ToLower(result.String())); result == wire.SagaReport_FAILED {
			span.Fail("the try failed")
		}
	}
	return report
}

func spanOf(ctx context.Context, saga *wire.Saga, op api.CallOp) (context.Context, tracing.Span) {
	start, p := saga.GetStart(), saga.GetProgress()
	if start.GetTrace() == "" {
		return ctx, tracing.Span{}
	}
	ctx, span := tracing.Start(tracing.Join(ctx, start.GetTrace()), "saga "+string(op))
	span.Set("decree.saga", start.GetName())
	span.SetNumber("decree.failures", int(p.GetFailures()))
	if !sagas.Ended(p) {
		span.Set("decree.step", start.GetPlan().GetSteps()[p.GetStep()].GetName())
	}
	return ctx, span
}
