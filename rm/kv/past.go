package kv

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/transport/budget"
	"github.com/decree/decree/internal/wire"
)

const (
	openPoll  = 100 * time.Millisecond
	cleanPoll = time.Second
)

// readSnapshot needs no confirmation of the leader for a timestamp that is given. Any
// replica whose clock has reached that, with no write pending at or below it, has the one answer.
func (l *Leader) readSnapshot(ctx context.Context, read *wire.SnapshotRead, patience time.Duration) (*wire.Evaluation, error) {
	if !l.log.Leading() {
		return nil, replica.ErrNotLeader
	}
	at, reads, now, deadline := read.GetAt(), shard.FootprintOf(read.GetOps()), time.Duration(read.GetNow()), time.Now().Add(patience)
	if at == 0 {
		pick, err := l.pick(ctx, read.GetOps(), reads, now, deadline)
		if at = pick.GetTimestamp(); at == 0 || read.GetOnlyPick() {
			return pick, err
		}
	}
	for confirmed := false; ; confirmed = true {
		var reading *shard.Reading
		answer, err := l.outwait(ctx, deadline, func(s *shard.State) (answer *wire.Evaluation) {
			reading, answer = s.ReadAt(read.GetOps(), reads, at, now)
			return answer
		})
		if reading != nil {
			return l.complete(ctx, reading)
		}
		if err != nil || answer != nil && (confirmed || answer.GetBlocked() != nil) {
			return answer, err
		}
		// In the log, the raised clock binds the next leader too. And a later state may serve what this one would not.
		if answer == nil {
			err = l.advance(ctx, now, at, &wire.Advance{})
		} else {
			err = l.log.ReadBarrier(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

// pick returns a timestamp that has every acknowledged write to what is read. Such a write may
// still be prepared here, and its timestamp is known only once it has finished. Later ones are not waited for.
func (l *Leader) pick(ctx context.Context, ops []*wire.Op, reads shard.Footprint, now time.Duration, deadline time.Time) (*wire.Evaluation, error) {
	arrival, err := replica.Query(ctx, l.log, l.state, (*shard.State).Clock)
	if err != nil || arrival.GetClosed() {
		return &wire.Evaluation{Closed: true}, err
	}
	if now-time.Duration(arrival.GetTimestamp()) > shard.MaxClockLag {
		if err := l.advance(ctx, now, 0, &wire.Advance{}); err != nil {
			return nil, err
		}
	}
	return l.outwait(ctx, deadline, func(s *shard.State) *wire.Evaluation {
		if s.Misses(ops) {
			return &wire.Evaluation{Moved: true}
		}
		if blocked := s.Pending(reads, arrival.GetTimestamp()); blocked != nil {
			return &wire.Evaluation{Blocked: blocked}
		}
		return s.Clock()
	})
}

// outwait looks at the state until nothing blocks it. It stays out of the queue, and so holds no writer back.
func (l *Leader) outwait(ctx context.Context, deadline time.Time, look func(*shard.State) *wire.Evaluation) (answer *wire.Evaluation, _ error) {
	for {
		changed := l.state.View(func(s *shard.State) { answer = look(s) })
		if answer.GetBlocked() == nil || time.Until(deadline) <= 0 {
			return answer, nil
		}
		l.awaiting.Add(1)
		l.log.Hurry()
		err := l.await(ctx, changed, time.Until(deadline))
		if l.awaiting.Add(-1); err != nil {
			return nil, err
		}
	}
}

// complete lets the log and other calls have their turn between the steps. A broad reading waits for its own, as in inTurn.
func (l *Leader) complete(ctx context.Context, reading *shard.Reading) (*wire.Evaluation, error) {
	step := func(*shard.State) *wire.Evaluation { return reading.Step() }
	answer := replica.Local(l.state, step)
	if lease := budget.From(ctx); answer == nil && lease != nil {
		done, err := lease.Build(ctx)
		if err != nil {
			return nil, err
		}
		defer done()
	}
	for answer == nil && ctx.Err() == nil {
		runtime.Gosched()
		answer = replica.Local(l.state, step)
	}
	return answer, ctx.Err()
}

func (l *Leader) advance(ctx context.Context, now time.Duration, clock uint64, advance *wire.Advance) error {
	_, err := l.log.Propose(ctx, &wire.Command{Now: int64(now), Clock: clock, Kind: &wire.Command_Advance{Advance: advance}})
	return err
}

// Run opens the shard for snapshots, and drops old versions, whenever the replica leads and until the context ends.
func (l *Leader) Run(ctx context.Context, store *Store) {
	replica.WhileLeading(ctx, l.log, func(term context.Context) {
		for replica.Local(l.state, (*shard.State).Clock).GetClosed() && pace.Pause(term, openPoll) {
			l.open(term, store)
		}
		for pace.Pause(term, cleanPoll) {
			now := store.router.Clock().Seen()
			for replica.Local(l.state, func(s *shard.State) bool { return s.Cleanable(now) }) {
				if l.advance(term, now, 0, &wire.Advance{Clean: true}) != nil {
					break
				}
			}
		}
	})
}

// open does nothing until no shard has a branch from level 1. Such a transaction may have no timestamp, or
// one below its predecessors'. By then it has ended, so the clocks are above it and all that came before it.
func (l *Leader) open(ctx context.Context, store *Store) {
	if replica.Local(l.state, (*shard.State).Clock).GetUntimed() {
		return
	}
	clocks, at, err := store.clocks(ctx)
	if err != nil || slices.ContainsFunc(clocks, (*wire.Evaluation).GetUntimed) {
		return
	}
	if decided, err := store.coordinatorClock(ctx); err == nil {
		_ = l.advance(ctx, 0, max(at, decided), &wire.Advance{Open: true}) // or else next time
	}
}
