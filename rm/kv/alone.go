package kv

import (
	"context"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Every send of a request must come to one record of it, whichever layout each goes by.
//
//   - One that lies in one place is always decided by that place's owner, and its record moves with the place.
//   - One that lies in several is decided alone only by a shard that has had them all from the start. Once one of
//     them leaves, or that shard takes others, it goes to a deciding group for good. A send from before may have
//     been decided alone, so until those ids have expired it first asks the owner of its first place, which has that record.

// CommitAlone decides a request with no name in one entry of a shard's log. It reports false if that is a deciding group's to do.
func (p *Plan) CommitAlone(ctx context.Context, request fsm.ID, age time.Duration) (result rm.Result, decided bool) {
	if p.refresh(); !p.alone() && !p.inDoubt(request) {
		return rm.Result{}, false
	}
	trying, logging, cancel := rm.Budget(ctx)
	defer cancel()
	var answer *wire.Evaluation
	obstacle := p.following(trying, func() (obstacle *wire.Refusal) {
		answer, obstacle = p.decide(trying, &wire.Execute{Request: request.Wire(), Age: int64(age), PastQuota: p.PastQuota})
		return obstacle
	})
	// Another send of this request may be under way, so giving up is logged too.
	if obstacle != nil && (ctx.Err() != nil || !p.alone() || p.following(logging, func() (again *wire.Refusal) {
		answer, again = p.decide(logging, &wire.Execute{Request: request.Wire(), GiveUp: obstacle})
		return again
	}) != nil) {
		return rm.Unknown(obstacle), true
	}
	switch {
	case answer.GetDecision() != nil:
		result = rm.Decided(answer.GetDecision(), answer.GetReplayed())
		result.Refusal = p.worded(result.Refusal)
		return result, true
	case p.alone() || answer.GetTooOld():
		return rm.Unknown(rm.Expired()), true
	default:
		return rm.Result{}, false
	}
}

func (p *Plan) alone() bool {
	return len(p.parts) == 1 && (!p.parts[0].owner.GetReceiver() || shard.OnePlace(p.ops))
}

func (p *Plan) inDoubt(request fsm.ID) bool { return request.Expired(time.Duration(p.view.GetDoubt())) }

// decide has the only shard execute the request. It holds no lock, so it may wait for anyone. Otherwise it looks for an earlier send's outcome.
func (p *Plan) decide(ctx context.Context, execute *wire.Execute) (answer *wire.Evaluation, obstacle *wire.Refusal) {
	if only := p.parts[0]; p.alone() {
		execute.Ops = only.ops
		only.last, obstacle = only.shard.evaluate(ctx, only.shard.call(&wire.Command{Kind: &wire.Command_Execute{Execute: execute}}), api.MaxTimeout)
		return only.last, obstacle
	}
	if !p.inDoubt(fsm.IDOf(execute.GetRequest())) {
		return nil, nil
	}
	place := shard.PlaceOf(p.ops[0])
	first := p.view.shards[layout.Index(p.view.Layout, place)]
	return first.evaluate(ctx, &wire.Call{Group: first.Name(), Kind: &wire.Call_Recall{Recall: &wire.Recall{Request: execute.GetRequest(), Place: uint32(place)}}}, 0)
}
