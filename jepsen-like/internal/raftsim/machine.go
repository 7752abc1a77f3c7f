package raftsim

import (
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// state stands for all the entries that a machine has applied.
type state struct {
	entries int
	hash    uint64
}

func (s state) after(writes []int64) state {
	const prime = 1099511628211
	next := state{s.entries + 1, (s.hash + 1) * prime}
	for _, write := range writes {
		next.hash = (next.hash ^ uint64(write)) * prime
	}
	return next
}

// machine is a replica.Machine that shows every step to its group's ledger. A write is a number, in Command.Now.
type machine struct {
	process *process
	ledger  *ledger

	mu    sync.Mutex
	state state
}

func (m *machine) read() state {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

// Apply answers each write with the number of its entry.
func (m *machine) Apply(commands []*wire.Command) ([]*wire.Result, error) {
	if delay := m.process.applyDelay.Load(); delay > 0 {
		pace.Pause(m.process.life, time.Duration(delay))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	writes, results := make([]int64, len(commands)), make([]*wire.Result, len(commands))
	for i, command := range commands {
		writes[i], results[i] = command.GetNow(), &wire.Result{Evaluation: &wire.Evaluation{Version: uint64(m.state.entries + 1)}}
	}
	if m.state = m.state.after(writes); !m.process.crashed.Load() {
		m.ledger.applied(m.process.name, m.state, writes)
	}
	return results, nil
}

func (m *machine) Snapshot() iter.Seq[*wire.Chunk] {
	s := m.read()
	header := &wire.ShardChunk_Header{Version: uint64(s.entries), TombstoneFloor: s.hash}
	return slices.Values([]*wire.Chunk{{Kind: &wire.Chunk_Shard{Shard: &wire.ShardChunk{Header: header}}}})
}

func stateOf(chunks iter.Seq[*wire.Chunk]) (s state) {
	for chunk := range chunks {
		header := chunk.GetShard().GetHeader()
		s = state{int(header.GetVersion()), header.GetTombstoneFloor()}
	}
	return s
}

func (m *machine) Restore(chunks iter.Seq[*wire.Chunk]) error {
	s := stateOf(chunks)
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.process.crashed.Load() {
		m.ledger.restored(m.process.name, m.state, s)
	}
	m.state = s
	return nil
}
