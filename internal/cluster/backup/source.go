package backup

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/wire"
)

const (
	// maxFrozen bounds the old versions of a state that backups keep, in memory and on disk.
	maxFrozen = 4
	// frozenLife is how long a group waits for a backup to get to it, or to read on.
	frozenLife = 30 * time.Minute
)

var errNotFrozen = errors.New("its frozen state is gone")

// Freezer is a replica, such as a *replica.Group.
type Freezer interface {
	Freeze(context.Context) (*replica.Frozen, error)
}

// Source serves a replica's part in backups.
type Source struct {
	group Freezer

	mu sync.Mutex
	// A cut is frozen here at most once. The router may send FREEZE several times, and a copy may be late: a state that it
	// took after other groups had sealed theirs would be of another moment.
	frozen map[uint64]*frozen
	seen   map[uint64]bool // the cuts that were frozen or dropped, each for frozenLife
}

type frozen struct {
	*replica.Frozen
	snapshot *io.PipeReader
	expiry   *time.Timer
	used     time.Time
	sealed   atomic.Bool
}

// NewSource returns the source for a replica.
func NewSource(group Freezer) *Source {
	return &Source{group: group, frozen: map[uint64]*frozen{}, seen: map[uint64]bool{}}
}

// Takes implements route.Handler.
func (*Source) Takes(call *wire.Call) bool {
	return call.GetCut() != nil && call.GetCut().GetStep() != wire.Cut_SETTLE
}

// Serve implements route.Server.
func (s *Source) Serve(ctx context.Context, call *wire.Call) (*wire.Result, error) {
	cut := call.GetCut()
	result, f := &wire.Result{}, s.use(cut.GetId())
	switch step := cut.GetStep(); {
	case step == wire.Cut_FREEZE:
		return result, s.freeze(ctx, cut.GetId())
	case step == wire.Cut_DROP:
		s.drop(cut.GetId())
		return result, nil
	case f == nil:
		return nil, errNotFrozen
	case step == wire.Cut_SEAL:
		err := f.Seal(ctx)
		f.sealed.Store(err == nil)
		return result, err
	case !f.sealed.Load():
		return nil, errNotFrozen
	}
	var err error
	result.Piece, err = io.ReadAll(io.LimitReader(f.snapshot, PieceBytes))
	return result, err
}

func (s *Source) use(id uint64) *frozen {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.frozen[id]
	if f != nil {
		f.used = time.Now()
		f.expiry.Reset(frozenLife)
	}
	return f
}

func (s *Source) freeze(ctx context.Context, id uint64) error {
	s.mu.Lock()
	seen := s.seen[id]
	s.mu.Unlock()
	if seen {
		return nil
	}
	state, err := s.group.Freeze(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.firstSight(id) {
		state.Release()
		state.Discard()
		return nil
	}
	reader, writer := io.Pipe()
	go func() {
		defer state.Discard()
		_, err := state.WriteTo(writer)
		writer.CloseWithError(err)
	}()
	if len(s.frozen) == maxFrozen {
		s.dropLocked(s.idlest())
	}
	s.frozen[id] = &frozen{Frozen: state, snapshot: reader, expiry: time.AfterFunc(frozenLife, func() { s.drop(id) }), used: time.Now()}
	return nil
}

func (s *Source) firstSight(id uint64) bool {
	if s.seen[id] {
		return false
	}
	s.seen[id] = true
	time.AfterFunc(frozenLife, func() { // long after the cut's last chance to be sealed
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.seen, id)
	})
	return true
}

// idlest is the likeliest to have lost its reader.
func (s *Source) idlest() uint64 {
	return slices.MinFunc(slices.Collect(maps.Keys(s.frozen)), func(a, b uint64) int { return s.frozen[a].used.Compare(s.frozen[b].used) })
}

func (s *Source) drop(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.firstSight(id)
	s.dropLocked(id)
}

func (s *Source) dropLocked(id uint64) {
	if f := s.frozen[id]; f != nil {
		f.Release()
		f.expiry.Stop()
		f.snapshot.CloseWithError(errNotFrozen)
		delete(s.frozen, id)
	}
}
