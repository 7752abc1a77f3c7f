package txnmgr

import (
	"context"
	"strings"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/observe/metrics"
	"github.com/decree/decree/internal/observe/tracing"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// prepare is a part's Prepare, in a span.
func prepare(ctx context.Context, part rm.Part, options rm.PrepareOptions) rm.Vote {
	ctx, span := tracing.Start(ctx, "prepare")
	vote := part.Prepare(ctx, options)
	if span.Sampled() {
		span.Set("decree.participant", part.Participant().Name())
		span.Set("decree.attempt", options.Branch.Attempt.String())
		if vote.Refusal != nil {
			span.Set("decree.cause", vote.Refusal.GetCause().String())
		}
		span.End()
	}
	return vote
}

// decide is log for a command that carries votes, a set of branches or an abort, timed and in a span.
func (m *Manager) decide(ctx context.Context, id fsm.ID, command *wire.Command) (*wire.Attempt, *wire.CoordinatorAnswer, error) {
	defer metrics.PhaseDecide.Since(time.Now())
	ctx, span := tracing.Start(ctx, "decide")
	defer span.End()
	attempt, reply, err := m.log(ctx, id, command)
	if err != nil {
		span.Fail("the coordinator did not answer")
	} else if span.Sampled() {
		span.Set("decree.attempt", fsm.IDOf(attempt.GetId()).String())
		state := strings.ToLower(attempt.GetState().String())
		if attempt.GetState() == wire.Attempt_OPEN && attempt.GetStaged() != nil {
			state = "staged"
		}
		span.Set("decree.attempt.state", state)
	}
	return attempt, reply, err
}
