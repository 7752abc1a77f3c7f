package kv

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Read runs a request that writes nothing, without a lock or a log entry.
//
// It reads every shard, and then every shard again. If nothing that it looked
// at changed in between, there was a moment between the two passes at which all
// of it held. If something did, stable is false, and the caller has to lock.
func (p *Plan) Read(ctx context.Context, age time.Duration) (refusal *wire.Refusal, stable bool) {
	refusal = p.firstPass(ctx, age, p.shared)
	if refusal == nil && !p.pagesWhole() {
		refusal = p.firstPass(ctx, age, func(op *wire.Op) *wire.Op { return op })
	}
	// One shard's refusal stands on its own. And checks of versions are a second pass already.
	if refusal != nil || len(p.parts) == 1 || !slices.ContainsFunc(p.ops, func(op *wire.Op) bool { return !isVersionCheck(op) }) {
		return refusal, true
	}
	second, refusal := p.pass(ctx, func(each *part) *wire.Read {
		read := &wire.Read{Age: int64(age), Ops: each.asked, OmitItems: true}
		if each.shard.router.Level() >= fsm.Level2 {
			read.UnlessVersion = each.last.GetVersion()
		}
		return read
	})
	if refusal != nil {
		return refusal, true
	}
	for i, each := range p.parts {
		if second[i].GetNewest() > each.last.GetVersion() {
			return nil, false
		}
	}
	return nil, true
}

func (p *Plan) firstPass(ctx context.Context, age time.Duration, bound func(*wire.Op) *wire.Op) *wire.Refusal {
	found, refusal := p.pass(ctx, func(each *part) *wire.Read {
		each.asked = make([]*wire.Op, len(each.ops))
		for i, op := range each.ops {
			each.asked[i] = bound(op)
		}
		return &wire.Read{Age: int64(age), Ops: each.asked}
	})
	for i, each := range p.parts {
		each.last = found[i]
	}
	return refusal
}

func (p *Plan) pass(ctx context.Context, ask func(*part) *wire.Read) ([]*wire.Evaluation, *wire.Refusal) {
	evaluations := make([]*wire.Evaluation, len(p.parts))
	refusals := make([]*wire.Refusal, len(p.parts))
	read := func(i int) {
		each := p.parts[i]
		call := &wire.Call{Group: each.shard.Name(),
			Kind: &wire.Call_Read{Read: ask(each)}}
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
