// Package kv makes the built-in shards a participant. Store and Plan run on the
// node that drives a request, and Leader on each shard's leader.
//
// Together they keep the shards strictly serializable: a transaction holds all
// of its locks at its commit point, and a read waits for every write lock in
// its way. A read of a snapshot takes no part in that: it waits only for the
// writes that are prepared already and may belong to it.
package kv

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm"
)

// Store is all the shards, as any node reaches them. It implements rm.Shards.
type Store struct {
	router *route.Router
	*Timestamps
	byName sync.Map // to *Shard
	latest atomic.Pointer[view]
}

// view is the shards by one layout.
type view struct {
	*wire.Layout
	shards []*Shard
	// The indexes of those that have any keys, and of those that have any slots. One that has neither may have no leader yet.
	scanned, active []int
}

// NewStore returns the shards of a cluster.
func NewStore(config *wire.ClusterConfig, router *route.Router) *Store {
	return &Store{router: router, Timestamps: &Timestamps{cluster: crc32.ChecksumIEEE([]byte(config.GetCluster())), router: router}}
}

func (s *Store) view() *view {
	l := s.router.Layout()
	if v := s.latest.Load(); v != nil && v.Layout == l {
		return v
	}
	v := &view{Layout: l}
	for i, each := range l.GetShards() {
		v.shards = append(v.shards, s.shard(each.GetGroup()))
		hasKeys := slices.Contains(l.GetOwners()[wire.SlotKind_KEYS], byte(i))
		if hasKeys {
			v.scanned = append(v.scanned, i)
		}
		if hasKeys || slices.Contains(l.GetOwners()[wire.SlotKind_RUNS], byte(i)) {
			v.active = append(v.active, i)
		}
	}
	s.latest.Store(v)
	return v
}

func (s *Store) shard(name string) *Shard {
	known, found := s.byName.Load(name)
	if !found {
		known, _ = s.byName.LoadOrStore(name, &Shard{name: name, router: s.router, timestamps: s.Timestamps})
	}
	each, _ := known.(*Shard)
	return each
}

// Shard implements rm.Shards. The name may be from a user's receipt, so only those of a layout are kept.
func (s *Store) Shard(name string) rm.Shard {
	s.view()
	known, _ := s.byName.Load(name)
	if each, found := known.(*Shard); found {
		return each
	}
	return &Shard{name: name, router: s.router, timestamps: s.Timestamps}
}

// Participants implements rm.Shards.
func (s *Store) Participants() (participants []rm.Participant) {
	for _, each := range s.view().shards {
		participants = append(participants, each)
	}
	return participants
}

// Locate names the shard that has a key.
func (s *Store) Locate(key string) string {
	return layout.Owner(s.router.Layout(), fsm.PlaceOf(wire.SlotKind_KEYS, fsm.Slot(key)))
}

// LocateRun names the shard that has a workflow's run.
func (s *Store) LocateRun(name string) string {
	return layout.Owner(s.router.Layout(), shard.RunPlace(name))
}

// Shard is one shard. It implements rm.Shard.
type Shard struct {
	name       string
	router     *route.Router
	timestamps *Timestamps
	outcomes   pace.Gather[*wire.Finish]
}

// Name implements rm.Participant.
func (s *Shard) Name() string { return s.name }

// Prepared implements rm.Participant.
func (s *Shard) Prepared(ctx context.Context) ([]rm.Branch, error) {
	survey, _, err := s.router.Survey(ctx, s.Name())
	return rm.BranchesOf(survey.GetPrepared()), err
}

// Fence implements rm.Shard. One that has been removed had no branch, and takes none.
func (s *Shard) Fence(ctx context.Context, branch fsm.BranchID) (rm.Vote, error) {
	result, err := s.router.Call(ctx, s.call(&wire.Command{Kind: &wire.Command_Fence{Fence: branch.Wire()}}))
	if err != nil && s.router.Removed(s.name) {
		return rm.Vote{Refusal: s.moved()}, nil
	}
	return rm.Vote{Refusal: result.GetEvaluation().GetRefusal(), Proposal: result.GetEvaluation().GetTimestamp()}, err
}

func (s *Shard) moved() *wire.Refusal {
	return &wire.Refusal{Cause: api.Cause_conflict, Moved: true, Reason: fmt.Sprintf("slots of %s are on the move; see decree shard list", s.name)}
}

func (s *Shard) call(command *wire.Command) *wire.Call {
	call := s.timestamps.stamped(command)
	call.Group = s.name
	return call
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
	if result.GetEvaluation().GetMoved() || errors.Is(err, route.ErrNoGroup) {
		s.router.AwaitLayout(ctx)
		return nil, s.moved()
	}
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
