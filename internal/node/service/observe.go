package service

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
)

const spanPrefix = "decree.v1.Decree/"

// observation times, counts and traces a call that does a client's work, whichever port it came by.
type observation struct {
	tracing.Span
	call  metrics.Call
	start time.Time
}

func observe(ctx context.Context, call metrics.Call, spanName string) (context.Context, observation) {
	ctx, span := tracing.Serve(ctx, spanName)
	return ctx, observation{span, call, time.Now()}
}

// end takes the call's answer if it has one, and whether that counts among the outcomes.
// A span gets its cause but not its reason, which quotes keys and values.
func (o observation) end(answer *api.Answer, err error, counts bool) {
	if counts && answer != nil {
		metrics.CountOutcome(answer)
	}
	if o.call.Answered(o.start, err); !o.Sampled() {
		return
	}
	defer o.End()
	if err != nil {
		o.Fail(status.Code(err).String())
	}
	if answer == nil {
		return
	}
	o.Set("decree.outcome", answer.GetOutcome().String())
	o.Set("decree.name", answer.GetName())
	o.Set("decree.shards", strings.Join(answer.GetShards(), ","))
	if answer.GetCause() != api.Cause_none {
		o.Set("decree.cause", answer.GetCause().String())
	}
	if answer.GetOutcome() == api.Outcome_unknown {
		o.Fail("the outcome is unknown")
	}
}
