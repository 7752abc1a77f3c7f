package kv

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
	"google.golang.org/protobuf/proto"
)

// part implements rm.Part.
type part struct {
	plan  *Plan
	shard *Shard
	owner *wire.Layout_Shard
	ops   []*wire.Op
	asked []*wire.Op // those of its last read, which may have smaller pages
	last  *wire.Evaluation

	// For an attempt that cannot be made again: its branch's number, or else the parts that have taken its place.
	number     uint64
	successors []*part
}

// followed replaces each part by its successors, if it has any.
func followed(parts []*part) []*part {
	if !slices.ContainsFunc(parts, func(each *part) bool { return each.successors != nil }) {
		return parts
	}
	var all []*part
	for _, each := range parts {
		if each.successors == nil {
			all = append(all, each)
		} else {
			all = append(all, followed(each.successors)...)
		}
	}
	return all
}

func (p *part) Participant() rm.Participant { return p.shard }

func (p *part) Prepare(ctx context.Context, options rm.PrepareOptions) rm.Vote {
	if !options.Only {
		return p.prepare(ctx, options)
	}
	var vote rm.Vote
	p.follow(ctx, options, &vote)
	return vote
}

func (p *part) prepare(ctx context.Context, options rm.PrepareOptions) rm.Vote {
	prepare := &wire.Prepare{Branch: options.Branch.Wire(), Age: int64(options.Age), Ops: p.ops}
	var obstacle *wire.Refusal
	p.last, obstacle = p.shard.evaluate(ctx, p.shard.call(&wire.Command{Kind: &wire.Command_Prepare{Prepare: prepare}}), options.Patience)
	if obstacle != nil {
		return rm.Vote{Refusal: obstacle}
	}
	return rm.Vote{Refusal: p.plan.worded(p.last.GetRefusal()), ReadOnly: !slices.ContainsFunc(p.ops, shard.IsWrite), Proposal: p.last.GetTimestamp()}
}

// derived is the number of the part's branch. A shard takes a second Prepare of a branch for a copy, and another
// send may have split the request otherwise, so the number stands for just these of its operations.
func (p *part) derived(number uint64) uint64 {
	text := binary.BigEndian.AppendUint64(nil, number)
	for _, op := range p.ops {
		text = binary.AppendUvarint(binary.AppendUvarint(text, uint64(op.GetPosition())), op.GetEpoch())
	}
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint64(sum[:])
}

// follow prepares the part's operations wherever their slots are by now, and adds the branches to a vote.
func (p *part) follow(ctx context.Context, given rm.PrepareOptions, vote *rm.Vote) {
	options := given
	if p.shard.router.Level() >= fsm.Level2 {
		options.Branch.Number = p.derived(given.Branch.Number)
	}
	p.number = options.Branch.Number
	own := p.prepare(ctx, options)
	for ; own.Refusal.GetMoved() && ctx.Err() == nil; own = p.prepare(ctx, options) {
		v := p.plan.store.view()
		if slices.ContainsFunc(v.GetShards(), func(now *wire.Layout_Shard) bool { return proto.Equal(now, p.owner) }) {
			continue
		}
		if slices.ContainsFunc(p.ops, shard.Everywhere) {
			break // the other parts have their shares of it by the old layout
		}
		p.successors = p.plan.split(v, p.ops)
		for i := 0; i < len(p.successors) && vote.Refusal == nil; i++ {
			p.successors[i].follow(ctx, given, vote)
		}
		return
	}
	vote.Refusal, vote.Instead = own.Refusal, append(vote.Instead, own.Logged(p.shard.Name(), p.number))
}

// Branches lists those that the parts have made for an attempt that cannot be made again.
func (p *Plan) Branches() (branches []*wire.BranchVote) {
	for _, each := range followed(p.parts) {
		branches = append(branches, &wire.BranchVote{Participant: each.shard.Name(), Number: each.number})
	}
	return branches
}
