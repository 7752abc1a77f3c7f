package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

// applier is the library's view of a Machine.
type applier struct {
	machine Machine
	fail    func(error)
	growth  *growth
	sync    func() error // of the log
	toHash  chan frozenState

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
	return &applier{machine: machine, fail: fail, sync: sync, growth: newGrowth(snapshotEntries), toHash: make(chan frozenState, 1), advanced: make(chan struct{})}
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
	if err != nil {
		return applied{err: a.stop(fmt.Errorf("log entry %d: %w", entry.Index, err))}
	}
	if bytes.Equal(entry.Data, digestEntry) {
		a.hashLater(entry.Index)
	}
	a.growth.add(len(entry.Data))
	a.advance(entry.Index)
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

func (a *applier) stop(err error) error {
	err = damage{err}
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
	return &snapshot{a.machine.Snapshot(), a}, a.failure()
}

// Restore implements raft.FSM.
func (a *applier) Restore(source io.ReadCloser) error {
	if err := ReadSnapshot(source, a.machine); err != nil {
		return a.stop(fmt.Errorf("snapshot: %w", err))
	}
	return nil
}

type snapshot struct {
	chunks iter.Seq[*wire.Chunk]
	*applier
}

// Persist implements raft.FSMSnapshot.
func (s *snapshot) Persist(sink raft.SnapshotSink) error {
	size, err := WriteSnapshot(sink, s.chunks)
	if err == nil {
		// A follower applies entries before it has synced them. With a snapshot ahead
		// of its log, it would lack the entry that its leader's next append follows.
		err = s.sync()
	}
	if err != nil {
		return errors.Join(err, sink.Cancel())
	}
	s.growth.noteSnapshot(size)
	return sink.Close()
}

// Release implements raft.FSMSnapshot.
func (*snapshot) Release() {}
