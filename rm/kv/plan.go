package kv

import (
	"context"
	"math"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/fsm/workflow"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Plan is a request's operations, split by shard. It keeps what they last read.
type Plan struct {
	ops []*wire.Op
	// versions has, by position, those of a checked prefix that lies on all shards.
	versions map[uint32][]uint64
	view     *view
	parts    []*part // in the order of the shards
	// validations counts the first operations, among which a version that has
	// changed is a stale read. Among the rest it is a failed check like any other.
	validations int
	// PastQuota has a full shard take a CommitAlone, which copies what is about to be deleted.
	PastQuota bool

	store *Store
	at    uint64 // of the snapshot that it has read, if any
}

// Plan validates and splits operations, of which the first so many validate earlier reads.
func (s *Store) Plan(operations []*api.Operation, validations int) (*Plan, error) {
	if err := api.Validate(operations); err != nil {
		return nil, err
	}
	p := &Plan{store: s, validations: validations, view: s.view()}
	var scans []*wire.Op
	for i, operation := range operations {
		op, version := compile(operation)
		op.Position = uint32(i + 1)
		if p.add(op); op.GetKind() == wire.Op_SCAN {
			scans = append(scans, op)
		}
		if err := p.parseVersion(op, version); err != nil {
			return nil, &api.OperationError{Position: i + 1, Err: err}
		}
	}
	for _, scan := range scans {
		scan.PageBytes = uint32(api.MaxPageBytes / len(scans))
	}
	p.parts = p.split(p.view, p.ops)
	return p, nil
}

// add takes an operation, and for one on a run those that must commit with it.
func (p *Plan) add(op *wire.Op) {
	if op.GetKind() != wire.Op_RUN {
		p.ops = append(p.ops, op)
		return
	}
	for _, each := range workflow.Expand(op.GetRun()) {
		share := runOp(each)
		share.Position, p.ops = op.GetPosition(), append(p.ops, share)
	}
}

func (p *Plan) parseVersion(op *wire.Op, text string) (err error) {
	var versions []uint64
	switch {
	case !isVersionCheck(op):
	case strings.Contains(text, "-"):
		op.At, err = p.store.ParseAt(text)
	case !shard.Everywhere(op):
		if versions, err = parseVersion(text, 1, 1); err == nil {
			op.Version = versions[0]
		}
	default:
		least, most := len(p.view.scanned), len(p.view.scanned)
		if p.view.GetMoves() > 0 || strings.HasPrefix(text, "0.") {
			least, most = 1, layout.MaxShards+2
		}
		if p.versions == nil {
			p.versions = map[uint32][]uint64{}
		}
		p.versions[op.GetPosition()], err = parseVersion(text, least, most)
	}
	return err
}

// stamp begins the version of a prefix on all shards, once slots have moved. It has a 0, which is no shard's version, and their last epoch.
func (v *view) stamp() []uint64 {
	var epoch uint64
	for _, i := range v.scanned {
		epoch = max(epoch, v.GetShards()[i].GetEpoch())
	}
	if epoch == 0 {
		return nil
	}
	return []uint64{0, epoch}
}

// split gives each operation to the shards that can hold what it touches.
func (p *Plan) split(v *view, ops []*wire.Op) []*part {
	parts := make([]*part, len(v.shards))
	give := func(index int, op *wire.Op) {
		if parts[index] == nil {
			parts[index] = &part{plan: p, shard: v.shards[index], owner: v.GetShards()[index]}
		}
		parts[index].ops = append(parts[index].ops, op)
	}
	for _, op := range ops {
		if !shard.Everywhere(op) {
			give(layout.Index(v.Layout, shard.PlaceOf(op)), op)
			continue
		}
		versions, stamp := p.versions[op.GetPosition()], v.stamp()
		current := len(versions) == len(stamp)+len(v.scanned) && slices.Equal(versions[:len(stamp)], stamp)
		for i, index := range v.scanned {
			share := proto.CloneOf(op)
			if share.Epoch = v.GetShards()[index].GetEpoch(); current {
				share.Version = versions[len(stamp)+i]
			} else if versions != nil {
				share.Version = math.MaxUint64 // it is of another layout, and so stale
			}
			give(index, share)
		}
	}
	return slices.DeleteFunc(parts, func(each *part) bool { return each == nil })
}

// refresh splits the operations again if the layout has changed.
func (p *Plan) refresh() {
	if p.store == nil {
		return
	}
	if v := p.store.view(); v != p.view {
		p.view, p.parts = v, p.split(v, p.ops)
	}
}

// following runs something again for as long as it meets slots that have moved.
func (p *Plan) following(ctx context.Context, try func() *wire.Refusal) *wire.Refusal {
	for {
		p.refresh()
		refusal := try()
		if !refusal.GetMoved() {
			return refusal
		}
		if ctx.Err() != nil {
			return &wire.Refusal{Cause: api.Cause_unavailable, Reason: refusal.GetReason()}
		}
	}
}

func isVersionCheck(op *wire.Op) bool {
	return op.GetKind() == wire.Op_VERSION || op.GetKind() == wire.Op_SCAN_VERSION
}

// Writes reports whether the request may change anything.
func (p *Plan) Writes() bool { return slices.ContainsFunc(p.ops, shard.IsWrite) }

// Reads reports whether the request has a get or a scan.
func (p *Plan) Reads() bool {
	return slices.ContainsFunc(p.ops, func(op *wire.Op) bool { return op.GetKind() == wire.Op_GET || op.GetKind() == wire.Op_SCAN })
}

// ChecksVersions reports whether the request has a check that only the present can answer.
func (p *Plan) ChecksVersions() bool { return slices.ContainsFunc(p.ops, isVersionCheck) }

// Shards names the shards that the request touches.
func (p *Plan) Shards() (names []string) {
	for _, each := range followed(p.parts) {
		if !slices.Contains(names, each.shard.Name()) {
			names = append(names, each.shard.Name())
		}
	}
	return names
}

// Parts returns each shard's share, by the latest layout.
func (p *Plan) Parts() []rm.Part {
	p.refresh()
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
