package kv

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Plan is a request's operations, split by shard. It keeps what they last read.
type Plan struct {
	ops   []*wire.Op
	parts []*part // in the order of the shards
	// validations counts the first operations, among which a version that has
	// changed is a stale read. Among the rest it is a failed check like any other.
	validations int
	// PastQuota has a full shard take a CommitAlone, which copies what is about to be deleted.
	PastQuota bool

	store *Store
	at    uint64 // of the snapshot that it has read, if any
}

// part implements rm.Part.
type part struct {
	plan  *Plan
	shard *Shard
	ops   []*wire.Op
	asked []*wire.Op // those of its last read, which may have smaller pages
	last  *wire.Evaluation
}

// Plan validates and splits operations, of which the first so many validate earlier reads.
func (s *Store) Plan(operations []*api.Operation, validations int) (*Plan, error) {
	if err := api.Validate(operations); err != nil {
		return nil, err
	}
	p := &Plan{store: s, validations: validations, parts: make([]*part, len(s.shards))}
	var scans []*wire.Op
	for i, operation := range operations {
		op, version := compile(operation)
		op.Position = uint32(i + 1)
		p.ops = append(p.ops, op)
		if op.GetKind() == wire.Op_SCAN {
			scans = append(scans, op)
		}
		if op.GetKind() == wire.Op_RUN {
			s.assignRun(p, op)
		} else if err := p.assign(op, version, s.holding(op)); err != nil {
			return nil, &api.OperationError{Position: i + 1, Err: err}
		}
	}
	for _, scan := range scans {
		scan.PageBytes = uint32(api.MaxPageBytes / len(scans))
	}
	p.parts = slices.DeleteFunc(p.parts, func(each *part) bool { return each == nil })
	return p, nil
}

func (p *Plan) assign(op *wire.Op, version string, shards []*Shard) error {
	var versions []uint64
	var err error
	switch {
	case !isVersionCheck(op):
	case strings.Contains(version, "-"):
		op.At, err = p.store.ParseAt(version)
	default:
		versions, err = parseVersion(version, len(shards))
	}
	if err != nil {
		return err
	}
	for i, to := range shards {
		if versions != nil {
			op = &wire.Op{Kind: op.GetKind(), Position: op.GetPosition(), Key: op.GetKey(), Version: versions[i]}
		}
		if p.parts[to.index] == nil {
			p.parts[to.index] = &part{plan: p, shard: to}
		}
		p.parts[to.index].ops = append(p.parts[to.index].ops, op)
	}
	return nil
}

func isVersionCheck(op *wire.Op) bool {
	return op.GetKind() == wire.Op_VERSION || op.GetKind() == wire.Op_SCAN_VERSION
}

// Writes reports whether the request may change anything.
func (p *Plan) Writes() bool { return slices.ContainsFunc(p.ops, shard.IsWrite) }

// ChecksVersions reports whether the request has a check that only the present can answer.
func (p *Plan) ChecksVersions() bool { return slices.ContainsFunc(p.ops, isVersionCheck) }

// Shards names the shards that the request touches.
func (p *Plan) Shards() []string {
	names := make([]string, len(p.parts))
	for i, each := range p.parts {
		names[i] = each.shard.Name()
	}
	return names
}

// Parts returns each shard's share.
func (p *Plan) Parts() []rm.Part {
	parts := make([]rm.Part, len(p.parts))
	for i, each := range p.parts {
		parts[i] = each
	}
	return parts
}

// worded gives a shard's refusal the cause that it has for this request.
func (p *Plan) worded(refusal *wire.Refusal) *wire.Refusal {
	if refusal.GetCause() == api.Cause_stale_read && int(refusal.GetOperation()) > p.validations {
		refusal = proto.CloneOf(refusal)
		refusal.Cause = api.Cause_check_failed
	}
	return refusal
}

func (p *part) Participant() rm.Participant { return p.shard }

func (p *part) Prepare(ctx context.Context, options rm.PrepareOptions) rm.Vote {
	prepare := &wire.Prepare{Branch: options.Branch.Wire(), Age: int64(options.Age), Ops: p.ops}
	var obstacle *wire.Refusal
	p.last, obstacle = p.shard.evaluate(ctx, p.shard.call(&wire.Command{Kind: &wire.Command_Prepare{Prepare: prepare}}), options.Patience)
	if obstacle != nil {
		return rm.Vote{Refusal: obstacle}
	}
	return rm.Vote{Refusal: p.plan.worded(p.last.GetRefusal()), ReadOnly: !slices.ContainsFunc(p.ops, shard.IsWrite), Proposal: p.last.GetTimestamp()}
}

// CommitAlone decides a request that lies on one shard, in one entry of that
// shard's log. It holds no lock, so it may wait for anyone.
func (p *Plan) CommitAlone(ctx context.Context, request fsm.ID, age time.Duration) rm.Result {
	trying, logging, cancel := rm.Budget(ctx)
	defer cancel()
	only := p.parts[0]
	send := func(ctx context.Context, execute *wire.Execute) (obstacle *wire.Refusal) {
		call := only.shard.call(&wire.Command{Kind: &wire.Command_Execute{Execute: execute}})
		only.last, obstacle = only.shard.evaluate(ctx, call, api.MaxTimeout)
		return obstacle
	}
	obstacle := send(trying, &wire.Execute{Request: request.Wire(), Age: int64(age), Ops: only.ops, PastQuota: p.PastQuota})
	// Another send of this request may be under way, so giving up is logged too.
	if obstacle != nil && (ctx.Err() != nil || send(logging, &wire.Execute{Request: request.Wire(), GiveUp: obstacle}) != nil) {
		return rm.Unknown(obstacle)
	}
	if only.last.GetDecision() == nil {
		return rm.Unknown(rm.Expired())
	}
	result := rm.Decided(only.last.GetDecision(), only.last.GetReplayed())
	result.Refusal = p.worded(result.Refusal)
	return result
}
