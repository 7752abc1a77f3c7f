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
	refusal = p.following(ctx, func() (refusal *wire.Refusal) {
		refusal, stable = p.readTwice(ctx, age)
		return refusal
	})
	return refusal, stable
}

func (p *Plan) readTwice(ctx context.Context, age time.Duration) (refusal *wire.Refusal, stable bool) {
	refusal = p.readPages(ctx, func(ops []*wire.Op) *wire.Call { return readCall(&wire.Read{Age: int64(age), Ops: ops}) })
	// One shard's refusal stands on its own. And checks of versions are a second pass already.
	if refusal != nil || len(p.parts) == 1 || !slices.ContainsFunc(p.ops, func(op *wire.Op) bool { return !isVersionCheck(op) }) {
		return refusal, true
	}
	second, refusal := p.pass(ctx, func(each *part) *wire.Call {
		read := &wire.Read{Age: int64(age), Ops: each.asked, OmitItems: true}
		if each.shard.router.Level() >= fsm.Level2 {
			read.UnlessVersion = each.last.GetVersion()
		}
		return readCall(read)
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

func readCall(read *wire.Read) *wire.Call { return &wire.Call{Kind: &wire.Call_Read{Read: read}} }

// readPages asks each shard for its share of the pages, and again for more if that is too little.
func (p *Plan) readPages(ctx context.Context, ask func([]*wire.Op) *wire.Call) *wire.Refusal {
	refusal := p.readBounded(ctx, ask, p.shared)
	if refusal == nil && !p.pagesWhole() {
		refusal = p.readBounded(ctx, ask, func(op *wire.Op) *wire.Op { return op })
	}
	return refusal
}

func (p *Plan) readBounded(ctx context.Context, ask func([]*wire.Op) *wire.Call, bound func(*wire.Op) *wire.Op) *wire.Refusal {
	found, refusal := p.pass(ctx, func(each *part) *wire.Call {
		each.asked = make([]*wire.Op, len(each.ops))
		for i, op := range each.ops {
			each.asked[i] = bound(op)
		}
		return ask(each.asked)
	})
	for i, each := range p.parts {
		each.last = found[i]
	}
	return refusal
}

func (p *Plan) pass(ctx context.Context, ask func(*part) *wire.Call) ([]*wire.Evaluation, *wire.Refusal) {
	evaluations := make([]*wire.Evaluation, len(p.parts))
	refusals := make([]*wire.Refusal, len(p.parts))
	read := func(i int) {
		each := p.parts[i]
		call := ask(each)
		call.Group = each.shard.Name()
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
	if at := slices.IndexFunc(refusals, (*wire.Refusal).GetMoved); at >= 0 {
		return evaluations, refusals[at]
	}
	return evaluations, rm.Weightiest(refusals, p.validations > 0)
}
