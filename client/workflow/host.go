package workflow

import (
	"context"
	"errors"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"
)

// host implements engine.Host on a cluster.
type host struct {
	client    *client.Client
	tracer    trace.Tracer
	partition uint32
	recorder  *recorder
}

// Try gives a span no error's text, which may quote values.
func (h host) Try(ctx context.Context, try *engine.Try) engine.Outcome {
	if !trace.SpanContextFromContext(ctx).IsSampled() {
		return h.try(ctx, try)
	}
	kind := "step "
	if try.Undoes != "" {
		kind = "undo "
	}
	ctx, span := h.tracer.Start(ctx, kind+try.Name, trace.WithAttributes(attribute.Int("decree.try", try.Number)))
	defer span.End()
	outcome := h.try(ctx, try)
	if outcome.Err != nil {
		span.SetStatus(codes.Error, "the try has failed")
	}
	return outcome
}

func (h host) try(ctx context.Context, try *engine.Try) (outcome engine.Outcome) {
	if try.Transact == nil {
		outcome.Value, outcome.Err = try.Do(ctx)
		return outcome
	}
	var own error
	result, err := h.client.AtomicWith(ctx, client.AtomicOptions{}, func(ctx context.Context, unit *client.Unit) error {
		if outcome.Value, own = try.Transact(ctx, unit); own != nil {
			return own
		}
		record, err := try.Record(outcome.Value)
		if err == nil {
			unit.Apply(client.OnWorkflow(record))
		}
		return err
	})
	aborted, answered := errors.AsType[*client.OutcomeError](err)
	switch _, refused := errors.AsType[*engine.Refusal](own); {
	case refused: // the client would report the statement behind it
		err = own
	case answered && aborted.Permanent():
		err = Refuse(err)
	case own == nil && errors.Is(err, client.ErrInvalid):
		err = &engine.Parking{Err: err}
	}
	outcome.Unfinished, outcome.Err = result.Unfinished, err
	return outcome
}

func (h host) Commit(ctx context.Context, operations []*api.WorkflowOperation) error {
	// A traced run's commits belong in its trace.
	if only := operations[0]; len(operations) == 1 && proto.Size(only) <= smallRecord && only.Validate() == nil && !trace.SpanContextFromContext(ctx).IsSampled() {
		if err := h.recorder.log(ctx, only); !errors.Is(err, errUnlogged) {
			return err
		}
	}
	ops := make([]client.Op, len(operations))
	for i, operation := range operations {
		ops[i] = client.OnWorkflow(operation)
	}
	_, err := h.client.Do(ctx, ops...)
	return err
}

func (h host) History(ctx context.Context, request *api.GetWorkflowHistoryRequest) (*api.WorkflowHistory, error) {
	return h.client.WorkflowHistoryPage(ctx, request)
}

func (h host) News(ctx context.Context, lease *api.RenewWorkflowsRequest_Lease, wait time.Duration) (*api.WorkflowNews, error) {
	ctx, cancel := context.WithTimeout(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), wait+2*api.WorkflowLease) // waits would only clutter a trace
	defer cancel()
	response, err := h.client.RenewWorkflows(ctx, &api.RenewWorkflowsRequest{Partition: h.partition,
		Leases: []*api.RenewWorkflowsRequest_Lease{lease}, WaitMs: uint32(wait.Milliseconds())})
	if len(response.GetNews()) == 0 {
		return nil, err
	}
	return response.GetNews()[0], nil
}

func (h host) Finish(ctx context.Context, transaction string) error {
	return h.client.FinishTransaction(ctx, transaction)
}
