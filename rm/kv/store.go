// Package kv makes the built-in shards a participant. Store and Plan run on the
// node that drives a request, and Leader on each shard's leader.
//
// Together they keep the shards strictly serializable: a transaction holds all
// of its locks at its commit point, and a read waits for every write lock in
// its way. A read of a snapshot takes no part in that: it waits only for the
// writes that are prepared already and may belong to it.
package kv

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Store is all the shards, as any node reaches them.
type Store struct {
	shards []*Shard
	slots  [fsm.Slots]*Shard
	router *route.Router
	*Timestamps
}

// NewStore returns the shards of a cluster.
func NewStore(config *wire.ClusterConfig, router *route.Router) *Store {
	s := &Store{router: router, Timestamps: &Timestamps{cluster: crc32.ChecksumIEEE([]byte(config.GetCluster())), router: router}}
	for i, placement := range config.GetPlan().GetShards() {
		each := &Shard{index: i, placement: placement, router: router, timestamps: s.Timestamps}
		s.shards = append(s.shards, each)
		for slot := placement.GetFirstSlot(); slot < fsm.Slots; slot++ {
			s.slots[slot] = each
		}
	}
	return s
}

// Participants lists the shards.
func (s *Store) Participants() []rm.Participant {
	participants := make([]rm.Participant, len(s.shards))
	for i, each := range s.shards {
		participants[i] = each
	}
	return participants
}

// Locate tells where a key lies.
func (s *Store) Locate(key string) *wire.Placement { return s.slots[fsm.Slot(key)].placement }

// holding returns the shards that can hold what an operation touches.
func (s *Store) holding(op *wire.Op) []*Shard {
	if _, tagged := fsm.TagOf(op.GetKey()); !tagged && (op.GetKind() == wire.Op_SCAN || op.GetKind() == wire.Op_SCAN_VERSION) {
		return s.shards
	}
	slot := fsm.Slot(cmp.Or(op.GetEvent().GetAggregateid(), op.GetRun().GetOperation().GetName(), op.GetKey()))
	return s.slots[slot : slot+1]
}

// Shard is one shard. It implements rm.Participant.
type Shard struct {
	index      int
	placement  *wire.Placement
	router     *route.Router
	timestamps *Timestamps
	outcomes   outcomes
}

// Name implements rm.Participant.
func (s *Shard) Name() string { return s.placement.GetGroup() }

// Prepared implements rm.Participant.
func (s *Shard) Prepared(ctx context.Context) ([]rm.Branch, error) {
	survey, _, err := s.router.Survey(ctx, s.Name())
	return rm.BranchesOf(survey.GetPrepared()), err
}

func (s *Shard) call(command *wire.Command) *wire.Call {
	command.Now, command.Clock = int64(s.router.Clock().Seen()), s.timestamps.latest.Load()
	return &wire.Call{Group: s.Name(), Kind: &wire.Call_Command{Command: command}}
}

// evaluate makes a call that may wait for locks. If it gets no further than
// that, or gets no answer, it says why.
func (s *Shard) evaluate(ctx context.Context, call *wire.Call, forOlder time.Duration) (*wire.Evaluation, *wire.Refusal) {
	total := api.MaxTimeout
	if deadline, ok := ctx.Deadline(); ok {
		// The leader gives up a little early, so that its answer can name the key.
		total = time.Until(deadline) * 9 / 10
	}
	call.Patience = &wire.Patience{Total: int64(total), ForOlder: int64(forOlder)}
	result, err := s.router.Call(ctx, call)
	if err != nil {
		return nil, rm.Unavailable(err)
	}
	blocked := result.GetEvaluation().GetBlocked()
	if blocked == nil {
		s.timestamps.Observe(max(result.GetEvaluation().GetTimestamp(), result.GetEvaluation().GetDecision().GetTimestamp()))
		return result.GetEvaluation(), nil
	}
	holder := "another transaction"
	if blocked.GetOwn() {
		holder = "another branch of this same transaction"
	}
	return nil, &wire.Refusal{Cause: api.Cause_conflict,
		Reason: fmt.Sprintf("%s on %s is held by %s", shard.DescribeKey(blocked.GetKey()), s.Name(), holder)}
}
