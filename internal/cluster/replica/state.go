package replica

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// Machine is a state machine that is safe for concurrent use.
type Machine interface {
	Apply([]*wire.Command) ([]*wire.Result, error)
	Snapshot() iter.Seq[*wire.Chunk]
	Restore(iter.Seq[*wire.Chunk]) error
}

// State makes a Machine of a plain state machine, and lets others read it.
type State[M fsm.Machine] struct {
	mu      sync.RWMutex
	machine M
	changed chan struct{}
	// judge is told how an entry went, before any reader can see its effects. It may know worse.
	judge func(error) error
}

// NewState guards a state machine.
func NewState[M fsm.Machine](machine M) *State[M] {
	return &State[M]{machine: machine, changed: make(chan struct{}), judge: func(err error) error { return err }}
}

// View lets read see the state between two entries. The channel that it
// returns is closed at the next change.
func (s *State[M]) View(read func(M)) <-chan struct{} {
	s.mu.RLock()
	defer s.mu.RUnlock()
	read(s.machine)
	return s.changed
}

// Local reads this replica's state, which may be behind the group's.
func Local[M fsm.Machine, T any](s *State[M], read func(M) T) (value T) {
	s.View(func(machine M) { value = read(machine) })
	return value
}

// Query is a linearizable read: the state has all that was committed before the call.
func Query[M fsm.Machine, T any](ctx context.Context, log Log, s *State[M], read func(M) T) (value T, _ error) {
	if err := log.ReadBarrier(ctx); err != nil {
		return value, err
	}
	return Local(s, read), nil
}

// Apply runs the commands of one entry.
func (s *State[M]) Apply(commands []*wire.Command) ([]*wire.Result, error) {
	s.mu.Lock()
	defer s.unlockChanged()
	results := make([]*wire.Result, len(commands))
	var err error
	for i, command := range commands {
		if results[i], err = s.machine.Apply(command); err != nil {
			break
		}
	}
	if err = s.judge(err); err != nil {
		// A leader's work must not act on a commit that only this replica has made. Nothing is due in an
		// empty state, and Group.Err keeps what is absent from it out of the log and out of answers.
		return nil, errors.Join(err, s.machine.Restore(fsm.Concat[*wire.Chunk]()))
	}
	return results, nil
}

func (s *State[M]) guard(judge func(error) error) { s.judge = judge }

// Snapshot freezes the state.
func (s *State[M]) Snapshot() iter.Seq[*wire.Chunk] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine.Snapshot()
}

// Restore replaces the state.
func (s *State[M]) Restore(chunks iter.Seq[*wire.Chunk]) error {
	s.mu.Lock()
	defer s.unlockChanged()
	return s.machine.Restore(chunks)
}

func (s *State[M]) unlockChanged() {
	close(s.changed)
	s.changed = make(chan struct{})
	s.mu.Unlock()
}
