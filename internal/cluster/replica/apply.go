package replica

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/wire"
)

// applier is the library's view of a Machine.
type applier struct {
	machine Machine
	rows    *storage.Store // nil unless the machine keeps its rows there
	latest  func() *storedSnapshot
	// installed is set while the latest snapshot has all rows, and so takes their room a second time.
	installed bool
	// saving is held while a snapshot is written.
	saving chan struct{}
	fail   func(error)
	growth *growth
	sync   func() error // of the log
	toHash chan frozenState
	// unsound is set before anyone can read what a failed entry has left.
	unsound atomic.Pointer[error]

	mu       sync.Mutex
	index    uint64 // of the last command or configuration applied
	advanced chan struct{}
	err      error // once set, nothing more applies
}

// applied is what an entry's proposer gets back.
type applied struct {
	term    uint64
	results []*wire.Result
	err     error
}

func newApplier(machine Machine, snapshotEntries int, sync func() error, fail func(error)) *applier {
	return &applier{machine: machine, fail: fail, sync: sync, growth: newGrowth(snapshotEntries), toHash: make(chan frozenState, 1),
		saving: make(chan struct{}, 1), advanced: make(chan struct{})}
}

// Apply implements raft.FSM.
func (a *applier) Apply(entry *raft.Log) any {
	if err := a.failure(); err != nil {
		return applied{err: err}
	}
	var results []*wire.Result
	commands, err := DecodeEntry(entry.Data)
	if err == nil {
		results, err = a.machine.Apply(commands)
	}
	// What a failed read has led to is neither answered nor kept.
	if failed := a.rowsErr(); failed != nil {
		return applied{err: a.halt(failed)}
	}
	if err != nil {
		return applied{err: a.halt(damage{fmt.Errorf("log entry %d: %w", entry.Index, err)})}
	}
	if bytes.Equal(entry.Data, digestEntry) {
		a.hashLater(entry.Index)
	}
	a.growth.add(len(entry.Data))
	a.advance(entry.Index)
	a.relieve()
	return applied{term: entry.Term, results: results}
}

func (a *applier) advance(index uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.index = index
	close(a.advanced)
	a.advanced = make(chan struct{})
}

func (a *applier) position() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.index
}

func (a *applier) waitFor(ctx context.Context, index uint64) error {
	for {
		a.mu.Lock()
		reached, advanced, err := a.index >= index, a.advanced, a.err
		a.mu.Unlock()
		if reached || err != nil {
			return err
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (a *applier) rowsErr() error {
	if a.rows == nil || a.rows.Err() == nil {
		return nil
	}
	return unlessEnvironment(a.rows.Err())
}

// judge is for State.guard.
func (a *applier) judge(err error) error {
	if err = cmp.Or(a.rowsErr(), err); err != nil {
		var unsound error = damage{err}
		a.unsound.Store(&unsound)
	}
	return err
}

// stateErr says why the machine's state is not the group's.
func (a *applier) stateErr() error {
	err := a.rowsErr()
	if unsound := a.unsound.Load(); err == nil && unsound != nil {
		return *unsound
	}
	return err
}

// relieve has a snapshot taken when the changes have filled their share of memory. If the disk cannot keep up with them, entries wait.
func (a *applier) relieve() {
	if a.rows == nil {
		return
	}
	pressure := a.rows.Pressure(a.growth.leastChanges())
	if pressure >= 1 || a.installed {
		a.installed = false
		a.growth.demand()
	}
	if pressure >= 2 {
		a.saving <- struct{}{}
		<-a.saving
	}
}

func (a *applier) halt(err error) error {
	a.mu.Lock()
	a.err = err
	a.mu.Unlock()
	a.fail(err)
	return err
}

func (a *applier) failure() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.err
}

// Snapshot implements raft.FSM.
func (a *applier) Snapshot() (raft.FSMSnapshot, error) {
	taken := &snapshot{applier: a}
	if a.rows != nil {
		taken.changes = a.rows.Seal()
	}
	taken.chunks = a.machine.Snapshot()
	return taken, a.failure()
}

// Restore implements raft.FSM.
func (a *applier) Restore(source io.ReadCloser) error {
	if err := a.restore(source); err != nil {
		return a.halt(fmt.Errorf("snapshot: %w", err))
	}
	return nil
}

type snapshot struct {
	chunks, changes iter.Seq[*wire.Chunk] // the first ends with the second
	*applier
}

// Persist implements raft.FSMSnapshot.
func (s *snapshot) Persist(sink raft.SnapshotSink) error {
	// Not from Snapshot on: until here the library needs its main loop, which may be waiting for Apply.
	s.saving <- struct{}{}
	defer func() { <-s.saving }()
	var rowBytes int64
	size, err := WriteSnapshot(sink, fsm.Map(s.chunks, func(chunk *wire.Chunk) *wire.Chunk {
		if s.rows != nil && isRows(chunk) {
			rowBytes += int64(proto.Size(chunk))
		}
		return chunk
	}))
	if err == nil {
		// A follower applies entries before it has synced them. With a snapshot ahead
		// of its log, it would lack the entry that its leader's next append follows.
		err = s.sync()
	}
	if err != nil {
		return errors.Join(err, sink.Cancel())
	}
	s.growth.noteSnapshot(size - rowBytes)
	if err := sink.Close(); err != nil || s.rows == nil {
		return err
	}
	// A leader's later snapshot may be in place, whose install has failed. These rows would pass for its own.
	latest := s.latest()
	if latest.ID != sink.ID() {
		return s.halt(errors.New("a snapshot is half installed; a restart fixes that"))
	}
	if err := s.rows.Absorb(latest.Index, s.changes); err != nil {
		return s.halt(unlessEnvironment(err))
	}
	return nil
}

// Release implements raft.FSMSnapshot.
func (*snapshot) Release() {}
