package kv

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Read runs a request that writes nothing, without a lock or a log entry.
//
// It reads every shard, and then every shard again. If nothing that it looked
// at changed in between, there was a moment between the two passes at which all
// of it held. If something did, stable is false, and the caller has to lock.
func (p *Plan) Read(ctx context.Context, age time.Duration) (refusal *wire.Refusal, stable bool) {
	first, refusal := p.pass(ctx, age, false)
	for i, each := range p.parts {
		each.last = first[i]
	}
	// One shard's refusal stands on its own. And checks of versions are a second pass already.
	if refusal != nil || len(p.parts) == 1 || !slices.ContainsFunc(p.ops, func(op *wire.Op) bool { return !isVersionCheck(op) }) {
		return refusal, true
	}
	second, refusal := p.pass(ctx, age, true)
	if refusal != nil {
		return refusal, true
	}
	for i := range p.parts {
		if second[i].GetNewest() > first[i].GetVersion() {
			return nil, false
		}
	}
	return nil, true
}

func (p *Plan) pass(ctx context.Context, age time.Duration, omitItems bool) ([]*wire.Evaluation, *wire.Refusal) {
	evaluations := make([]*wire.Evaluation, len(p.parts))
	refusals := make([]*wire.Refusal, len(p.parts))
	read := func(i int) {
		each := p.parts[i]
		call := &wire.Call{Group: each.shard.Name(),
			Kind: &wire.Call_Read{Read: &wire.Read{Age: int64(age), Ops: each.ops, OmitItems: omitItems}}}
		if evaluations[i], refusals[i] = each.shard.evaluate(ctx, call, api.MaxTimeout); refusals[i] == nil {
			refusals[i] = p.worded(evaluations[i].GetRefusal())
		}
	}
	var others sync.WaitGroup
	for i := 1; i < len(p.parts); i++ {
		others.Go(func() { read(i) })
	}
	read(0)
	others.Wait()
	return evaluations, rm.Weightiest(refusals, p.validations > 0)
}
