package replica

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/cluster/journal"
	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/wire"
)

const (
	// cachedEntries stay in memory once saved, for followers that keep up.
	cachedEntries = 2 * entriesPerAppend
	// cachedBytes bounds them too, since one request can make an entry thirty times the usual size.
	cachedBytes = cachedEntries * entryBytes
)

// store is a replica's directory: its log, its votes, its snapshot and its machine's rows.
//
// StoreLogs does not wait for the disk, though the library takes it to. Instead
// nothing that depends on an entry leaves this node, or counts here, before the disk
// is synced: see Network.Accept and transport.AppendEntries. So a leader syncs while its followers do.
type store struct {
	log          boltLog
	disk         *Disk
	group        string
	since        uint64         // of its Member
	atStart      *wire.Progress // what the node found when it started
	snapshots    *snapshotStore
	rows         *storage.Store
	replica      atomic.Pointer[Group] // nil until it is opened
	running      atomic.Bool           // only the library's own goroutines write from now on
	nextVoteTerm uint64                // until its candidate comes
	phantom      atomic.Uint64         // an index at which the empty log shows an entry of no term; see resume
	witnessing   sync.Mutex            // orders its records of itself

	mu          sync.RWMutex
	hard        hardState
	first, last uint64             // 0 while the log is empty
	recent      []*raft.Log        // the end of the log
	unsaved     []journal.Position // of its last entries, which bbolt lacks
	grown       chan struct{}      // closed by the next append; nil until someone waits
}

// newStore saves the journal's entries to a log that has been inspected.
func newStore(d *Disk, group string, since uint64, c contents) (s *store, err error) {
	s = &store{log: c.log, rows: c.rows, disk: d, group: group, since: since, atStart: c.progress(), hard: c.hardState}
	if s.snapshots, err = openSnapshots(c.log.home, c.snapshot, d.Logger.With("group", group), d.fail); err == nil && len(c.journaled) > 0 {
		err = s.log.store(c.journaled...)
	}
	if err == nil {
		s.first, s.last, err = s.log.bounds()
	}
	if err == nil {
		err = s.witnessSelf(math.MaxUint64)
	}
	return s, err
}

func (s *store) close() error { return errors.Join(s.log.close(), s.rows.Close()) }

func (s *store) holds(index, term uint64) bool {
	var entry raft.Log
	return s.read(index, &entry) == nil && entry.Term == term
}

// FirstIndex implements raft.LogStore.
func (s *store) FirstIndex() (uint64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.first, nil
}

// LastIndex implements raft.LogStore.
func (s *store) LastIndex() (uint64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.last, nil
}

// GetLog implements raft.LogStore. A damaged entry is neither applied nor sent.
func (s *store) GetLog(index uint64, entry *raft.Log) error {
	err := s.read(index, entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	return s.halt(err)
}

func (s *store) read(index uint64, entry *raft.Log) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.last == 0 && index > 0 && index == s.phantom.Load() {
		*entry = *placeholder(index, 0)
		return nil
	}
	if s.last == 0 || index < s.first || index > s.last {
		return raft.ErrLogNotFound
	}
	if back := s.last - index; back < uint64(len(s.recent)) {
		*entry = *s.recent[len(s.recent)-1-int(back)]
		return nil
	}
	return s.disk.stopOn(s.log.entry(index, entry))
}

// StoreLog implements raft.LogStore.
func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (s *store) StoreLogs(entries []*raft.Log) error {
	if err := s.disk.stopOn(s.append(entries)); err != nil {
		return err
	}
	// A new configuration may leave it alone, and so commit what is here at once.
	if g := s.replica.Load(); leavesOneVoter(entries[0]) || g != nil && g.alone() {
		return s.disk.sync()
	}
	return nil
}

// leavesOneVoter is the only change of members that waits for the disk. It waits on
// the library's main loop, where a stalled disk keeps a leader from stepping down.
func leavesOneVoter(entry *raft.Log) bool {
	return entry.Type == raft.LogConfiguration && len(configuration(raft.DecodeConfiguration(entry.Data).Servers).voters()) == 1
}

func (s *store) append(entries []*raft.Log) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.grown != nil {
		close(s.grown)
		s.grown = nil
	}
	for _, entry := range entries {
		if s.last == 0 {
			s.first = entry.Index
		} else if entry.Index != s.last+1 {
			return fmt.Errorf("entry %d of %s does not follow its last, %d", entry.Index, s.group, s.last)
		}
		position, err := s.disk.record(s.group, entry)
		if err != nil {
			return err
		}
		// A copy, since a leader's entry is part of a future that holds all its results.
		s.last, s.recent, s.unsaved = entry.Index, append(s.recent, new(*entry)), append(s.unsaved, position)
	}
	return nil
}

// passes returns a channel that is closed once the log no longer ends at an index.
func (s *store) passes(index uint64) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != index {
		passed := make(chan struct{})
		close(passed)
		return passed
	}
	if s.grown == nil {
		s.grown = make(chan struct{})
	}
	return s.grown
}

// position is where the journal has an entry, or 0 if bbolt has it.
func (s *store) position(index uint64) journal.Position {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if back := s.last - min(index, s.last); back < uint64(len(s.unsaved)) {
		return s.unsaved[len(s.unsaved)-1-int(back)]
	}
	return 0
}

// syncThrough returns once the entries up to an index are durable.
func (s *store) syncThrough(index uint64) error {
	return s.disk.stopOn(s.disk.journal.Sync(s.position(index)))
}

// save is a checkpoint's work on one log.
func (s *store) save() error {
	s.mu.RLock()
	entries := s.recent[len(s.recent)-len(s.unsaved):]
	s.mu.RUnlock()
	if len(entries) == 0 {
		return nil
	}
	if err := s.log.store(entries...); err != nil {
		return err
	}
	s.noteSaved(len(entries))
	return s.witnessSelf(math.MaxUint64)
}

func (s *store) noteSaved(count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved = s.unsaved[count:]
	saved := len(s.recent) - len(s.unsaved)
	keep := saved
	for bytes := 0; keep > max(0, saved-cachedEntries); keep-- {
		if bytes += len(s.recent[keep-1].Data); bytes > cachedBytes {
			break
		}
	}
	s.recent = slices.Clone(s.recent[keep:])
}

// DeleteRange implements raft.LogStore, for a start or an end of the log. Entries
// are appended meanwhile only if it is a start, and those lie behind it.
func (s *store) DeleteRange(from, through uint64) error {
	first, _ := s.FirstIndex()
	if last, _ := s.LastIndex(); from <= first && through < last && s.replica.Load() != nil {
		if through = min(through, s.replica.Load().mayCutThrough(last)); through < first {
			return nil
		}
	}
	return s.disk.checkpoint(func() error {
		if err := s.beforeCut(from, through); err != nil {
			return err
		}
		s.mu.Lock()
		switch {
		case from <= s.first && through >= s.last:
			s.first, s.last, s.recent = 0, 0, nil
		case from <= s.first:
			s.first = max(s.first, through+1)
		case from <= s.last:
			s.last, s.recent = from-1, slices.DeleteFunc(s.recent, func(entry *raft.Log) bool { return entry.Index >= from })
		}
		s.mu.Unlock()
		return s.log.deleteRange(from, through)
	})
}
