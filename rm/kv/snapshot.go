package kv

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// Why a snapshot is not served.
var (
	ErrTooOld = errors.New("the snapshot is too old: take a new one, and keep it alive or raise the snapshot-retention")
	ErrClosed = errors.New("snapshots wait for the transactions from before the upgrade to finish; see decree txns")
)

func unserved(evaluations ...*wire.Evaluation) error {
	switch {
	case slices.ContainsFunc(evaluations, (*wire.Evaluation).GetClosed):
		return ErrClosed
	case slices.ContainsFunc(evaluations, (*wire.Evaluation).GetTooOld):
		return ErrTooOld
	default:
		return nil
	}
}

// Seen is how a read of a snapshot has gone.
type Seen struct {
	At       uint64
	Outdated bool
	Refusal  *wire.Refusal
}

// ReadAt runs a request that writes nothing on a snapshot. For 0 it takes one
// that has every acknowledged write to what it reads, and asks no other group.
func (p *Plan) ReadAt(ctx context.Context, at uint64) (seen Seen, err error) {
	refusal := p.following(ctx, func() *wire.Refusal {
		seen, err = p.readAt(ctx, at)
		return seen.Refusal
	})
	seen.Refusal = refusal
	return seen, err
}

func (p *Plan) readAt(ctx context.Context, at uint64) (Seen, error) {
	ask := func(ops []*wire.Op) *wire.Call {
		read := &wire.SnapshotRead{Ops: ops, At: at, OnlyPick: at == 0 && len(p.parts) > 1, Now: int64(p.store.router.Clock().Seen())}
		return &wire.Call{Kind: &wire.Call_SnapshotRead{SnapshotRead: read}}
	}
	if at == 0 && len(p.parts) > 1 {
		picks, refusal := p.pass(ctx, func(each *part) *wire.Call { return ask(each.ops) })
		if err := unserved(picks...); err != nil || refusal != nil {
			return Seen{Refusal: refusal}, err
		}
		for _, pick := range picks {
			at = max(at, pick.GetTimestamp())
		}
	}
	seen := Seen{Refusal: p.readPages(ctx, ask)}
	for _, each := range p.parts {
		if err := unserved(each.last); err != nil {
			return Seen{}, err
		}
		p.at, seen.Outdated = each.last.GetTimestamp(), seen.Outdated || each.last.GetOutdated()
	}
	seen.At = p.at
	return seen, nil
}

// everywhere makes a call to each shard at once.
func (s *Store) everywhere(ctx context.Context, call func() *wire.Call) ([]*wire.Evaluation, error) {
	results, err := s.AskAll(ctx, call)
	return slices.Collect(fsm.Map(slices.Values(results), (*wire.Result).GetEvaluation)), err
}

// clocks returns what the shards say of theirs, and the greatest.
func (s *Store) clocks(ctx context.Context) (_ []*wire.Evaluation, greatest uint64, _ error) {
	clocks, err := s.everywhere(ctx, func() *wire.Call { return &wire.Call{Kind: &wire.Call_Clock{Clock: &wire.Call_Empty{}}} })
	for _, clock := range clocks {
		greatest = max(greatest, clock.GetTimestamp())
	}
	return clocks, greatest, err
}

func (s *Store) coordinatorClock(ctx context.Context) (uint64, error) {
	result, err := s.router.Call(ctx, &wire.Call{Group: route.Coordinator, Kind: &wire.Call_Lookup{Lookup: &wire.Lookup{Timestamp: true}}})
	return result.GetCoordinator().GetTimestamp(), err
}

// Present returns a timestamp at or above that of every commit so far. It waits for the shards to serve snapshots.
func (s *Store) Present(ctx context.Context) (uint64, error) {
	clocks, at, err := s.clocks(ctx)
	for err == nil && unserved(clocks...) != nil {
		if !pace.Pause(ctx, openPoll) {
			return 0, ErrClosed
		}
		if clocks, at, err = s.clocks(ctx); ctx.Err() != nil {
			return 0, ErrClosed
		}
	}
	if err != nil {
		return 0, err
	}
	// A commit may be above all its proposals, and no shard may have heard of it yet.
	decided, err := s.coordinatorClock(ctx)
	return max(at, decided), err
}

// Fix has every shard commit above a timestamp from now on. With keep, the snapshot's retention starts again. It returns what is left of that.
func (s *Store) Fix(ctx context.Context, at uint64, keep bool) (life time.Duration, _ error) {
	s.Observe(at)
	advance := &wire.Advance{}
	if keep {
		advance.Keep = at
	}
	answers, err := s.everywhere(ctx, func() *wire.Call {
		return s.stamped(&wire.Command{Kind: &wire.Command_Advance{Advance: advance}})
	})
	life = math.MaxInt64
	for _, answer := range answers {
		life = min(life, time.Duration(answer.GetLife()))
	}
	return life, cmp.Or(unserved(answers...), err)
}
