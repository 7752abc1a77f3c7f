package txnmgr

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/coordinator"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// The coordinator decides every transaction that has SQL branches or spans calls. If another group has
// such a transaction's name, that is one more branch: claimed before the commit, and consumed by its outcome.

var errNameMoving = errors.New("the name's slot is on the move, or another send holds the name")

// nameKeeper is a deciding group as the participant that has such branches. It implements rm.Participant and rm.Listener.
type nameKeeper struct {
	router *route.Router
	group  uint32
}

func (k nameKeeper) Name() string { return layout.Decider(k.group) }

func (k nameKeeper) Prepared(ctx context.Context) ([]rm.Branch, error) {
	survey, _, err := k.router.Survey(ctx, k.Name())
	return rm.BranchesOf(survey.GetPrepared()), err
}

func (k nameKeeper) Finish(ctx context.Context, branch fsm.BranchID, outcome rm.Outcome) error {
	ended := &wire.Conclude_Outcome{Attempt: branch.Attempt.Wire(), Timestamp: outcome.Timestamp}
	if !outcome.Commit {
		ended.Refusal = &wire.Refusal{Cause: api.Cause_cancelled, Reason: "its transaction has aborted"}
	}
	_, err := command(ctx, k.router, k.group, conclusion(ended))
	return err
}

// Tell can leave the name claimed for a moment, since a look-up waits for that.
func (k nameKeeper) Tell(ctx context.Context, timeout time.Duration, branch fsm.BranchID, outcome rm.Outcome) {
	go func() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_ = k.Finish(ctx, branch, outcome) // recovery finds what is missed
	}()
}

// nameClaim is how the claim of a name has gone. It has one of these, or none if the coordinator has the name.
type nameClaim struct {
	branch  *wire.BranchVote
	earlier *wire.Decision
	refusal *wire.Refusal
}

// claimName prepares the branch of an attempt's name, if another group than the coordinator has that.
func (m *Manager) claimName(ctx context.Context, id fsm.ID, age time.Duration, request *wire.Request) nameClaim {
	stage := &wire.Stage{Attempt: id.Wire(), Age: int64(age), Request: &wire.Request{Name: request.GetName(), Body: request.GetBody(), Reply: request.GetReply(), Frees: request.GetFrees()}}
	for {
		group := m.decider(layout.NamePlace(request.GetName()))
		if group == 0 {
			return nameClaim{}
		}
		switch answer, err := command(ctx, m.router, group, &wire.Command{Kind: &wire.Command_Stage{Stage: stage}}); {
		case err != nil:
			return nameClaim{refusal: rm.Unavailable(err)}
		case answer.GetDecision() != nil:
			return nameClaim{earlier: answer.GetDecision()}
		case answer.GetAttempts()[0].GetStaged() != nil:
			return nameClaim{branch: &wire.BranchVote{Participant: layout.Decider(group), Value: wire.BranchVote_PREPARED, Member: true}}
		case !answer.GetDeferred():
			// Not with its own cause, which might consume the name.
			return nameClaim{refusal: rm.Unavailable(errors.New(cmp.Or(answer.GetAttempts()[0].GetRefusal(), rm.Expired()).GetReason()))}
		case !m.router.AwaitLayout(ctx):
			return nameClaim{refusal: rm.Unavailable(errNameMoving)}
		}
	}
}

// supersede aborts an attempt, and all that are open under a name which another group has decided.
func (m *Manager) supersede(ctx context.Context, id fsm.ID, name string, earlier *wire.Decision) (*wire.Attempt, error) {
	reply, err := m.abortRequest(ctx, id, &wire.Request{Name: name, NameElsewhere: true, SupersededBy: earlier}, nil)
	if err != nil {
		return nil, err
	}
	return reply.GetAttempts()[0], nil
}

// owesName reports whether an attempt has aborted for a reason that consumes its name, which the coordinator could not do.
func owesName(attempt *wire.Attempt) bool {
	cause := attempt.GetRefusal().GetCause()
	return attempt.GetNameElsewhere() && attempt.GetSupersededBy() == nil && coordinator.EndsRequest(cause) && coordinator.ConsumesName(cause)
}
