package replica

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/decree/decree/internal/wire"
)

// Entries that are not synced are only in memory, so this shows what a loss of power would.
func TestAnAcknowledgedEntryIsDurableOnAMajority(t *testing.T) {
	c := newTrio(t)
	for round := range 4 {
		// With one replica away, both others are needed.
		away := c.nodes[round%3]
		c.start(c.others(away)...)
		leader := c.put(fmt.Sprint(round))
		index := leader.group.Load().applier.lastIndex()
		for _, n := range c.others(away) {
			if s := n.group.Load().store; !s.disk.journal.Synced(s.position(index)) {
				t.Errorf("%s has not synced the entry", n.Node)
			}
		}
		c.stop(c.nodes...)
	}
	c.start(c.nodes...)
	leader := c.put("last")
	for round := range 4 {
		if !leader.has(fmt.Sprint(round)) {
			t.Errorf("write %d is lost", round)
		}
	}
}

func (a *applier) lastIndex() uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.index
}

// logModel is a store, and the terms that its entries should have.
type logModel struct {
	dir    string
	disk   *Disk
	first  uint64
	terms  []uint64
	synced int // how many of the entries a crash must keep
	term   uint64
}

func check(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func (m *logModel) store() *store { return m.disk.stores["g"] }
func (m *logModel) last() uint64  { return m.first + uint64(len(m.terms)) - 1 }

func (m *logModel) open(t *rapid.T) {
	var err error
	m.disk, err = OpenDisk(DiskConfig{Dir: m.dir, Groups: map[string]uint64{"g": 0}, Fail: func(err error) { t.Error(err) }})
	check(t, err)
	check(t, m.store().SetUint64([]byte(termKey), math.MaxUint32))
}

func (m *logModel) Append(t *rapid.T) {
	for range rapid.IntRange(1, 2*cachedEntries).Draw(t, "count") {
		m.terms = append(m.terms, m.term)
		check(t, m.store().StoreLog(&raft.Log{Index: m.last(), Term: m.term, Data: fmt.Append(nil, m.last(), m.term)}))
	}
}

func (m *logModel) Sync(t *rapid.T) {
	check(t, m.disk.sync())
	m.synced = len(m.terms)
}

func (m *logModel) Checkpoint(t *rapid.T) {
	check(t, m.disk.checkpoint(nil))
	m.synced = len(m.terms)
}

func (m *logModel) CutEnd(t *rapid.T) {
	keep := rapid.IntRange(1, len(m.terms)).Draw(t, "keep")
	check(t, m.store().DeleteRange(m.first+uint64(keep), m.last()))
	m.terms, m.synced, m.term = m.terms[:keep], keep, m.term+1
}

func (m *logModel) CutStart(t *rapid.T) {
	drop := rapid.IntRange(0, len(m.terms)-1).Draw(t, "drop")
	sink, err := m.store().snapshots.Create(raft.SnapshotVersionMax, m.first+uint64(drop), m.terms[drop], raft.Configuration{}, 1, transport{})
	check(t, err)
	check(t, sink.Close())
	check(t, m.store().DeleteRange(m.first, m.first+uint64(drop)-1))
	m.first, m.terms = m.first+uint64(drop), m.terms[drop:]
	m.synced = len(m.terms)
}

func (m *logModel) Crash(t *rapid.T) {
	check(t, m.disk.Close())
	m.open(t)
	m.terms, m.term = m.terms[:m.synced], m.term+1
}

func (m *logModel) Check(t *rapid.T) {
	var entry raft.Log
	for i, term := range m.terms {
		index := m.first + uint64(i)
		if err := m.store().GetLog(index, &entry); err != nil || entry.Term != term || index > 2 && string(entry.Data) != fmt.Sprint(index, term) {
			t.Fatalf("entry %d is %+v, want term %d: %v", index, entry, term, err)
		}
	}
	for _, index := range []uint64{m.first - 1, m.last() + 1} {
		if err := m.store().GetLog(index, &entry); !errors.Is(err, raft.ErrLogNotFound) {
			t.Fatalf("entry %d should be missing: %v", index, err)
		}
	}
}

func TestTheStoreIsALogThroughCutsAndCrashes(t *testing.T) {
	dir := t.TempDir()
	run := rapid.MakeFuzz(func(t *rapid.T) {
		check(t, CreateDisk(DiskConfig{Dir: dir}, map[string][]Member{"g": {{Node: "n1", Directory: "d"}}}, &wire.ClusterConfig{}, nil))
		m := &logModel{dir: dir, first: 1, terms: []uint64{1, 1}, synced: 2, term: 2}
		m.open(t)
		defer func() { check(t, m.disk.Close()) }()
		t.Repeat(rapid.StateMachineActions(m))
	})
	// A few seeds, since each step syncs.
	for seed := range byte(8) {
		choices := make([]byte, 1<<16)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(choices) // documented never to fail
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { run(t, choices) })
	}
}
