package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/decree/decree/internal/cluster/journal"
)

const (
	logFile = "log.db"
	// cachedEntries stay in memory once saved, for followers that keep up.
	cachedEntries = 2 * entriesPerAppend
	// cachedBytes bounds them too, since one request can make an entry thirty times the usual size.
	cachedBytes = cachedEntries * entryBytes
)

// store is a replica's directory: its log, its votes and its snapshot.
//
// StoreLogs does not wait for the disk, though the library takes it to. Instead
// nothing that depends on an entry leaves this node, or counts here, before the disk
// is synced: see Network.Accept and transport.AppendEntries. So a leader syncs while its followers do.
type store struct {
	*raftboltdb.BoltStore
	disk       *Disk
	group, dir string
	snapshots  snapshotStore
	alone      func() bool   // it is the only voter, whose own write commits an entry; nil until it runs
	running    atomic.Bool   // only the library's own goroutines write from now on
	voteTerm   uint64        // until its candidate comes
	phantom    atomic.Uint64 // an index at which the empty log shows an entry of no term; see resume

	mu          sync.RWMutex
	first, last uint64             // 0 while the log is empty
	recent      []*raft.Log        // the end of the log
	unsaved     []journal.Position // of its last entries, which bbolt lacks
}

func openLog(dir string) (*raftboltdb.BoltStore, error) {
	// The default freelist is written with every commit, and grows with every truncation.
	// A map that has to grow copies the whole write.
	options := &bbolt.Options{InitialMmapSize: 256 << 20, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
	return raftboltdb.New(raftboltdb.Options{Path: filepath.Join(dir, logFile), BoltOptions: options})
}

func openStore(disk *Disk, group, dir string) (*store, error) {
	// bbolt would make a new file, and the replica would have forgotten its votes.
	if info, err := os.Stat(filepath.Join(dir, logFile)); err != nil || info.Size() == 0 {
		return nil, fmt.Errorf("the log %s is missing or empty; a replica cannot run without the log that it voted with",
			filepath.Join(dir, logFile))
	}
	if err := checkLog(filepath.Join(dir, logFile)); err != nil {
		return nil, fmt.Errorf("the log in %s: %w", dir, err)
	}
	log, err := openLog(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the log in %s: %w", dir, err)
	}
	return &store{BoltStore: log, disk: disk, group: group, dir: dir}, nil
}

// load readies the store for the library, once the journal is replayed.
func (s *store) load(logger *slog.Logger) (err error) {
	if s.snapshots, err = openSnapshots(s.dir, logger); err != nil {
		return err
	}
	first, firstErr := s.BoltStore.FirstIndex()
	last, lastErr := s.BoltStore.LastIndex()
	s.mu.Lock()
	s.first, s.last = first, last
	s.mu.Unlock()
	if err := errors.Join(firstErr, lastErr, SyncDir(s.dir)); err != nil {
		return err
	}
	return s.recoverLog(first, last)
}

func (s *store) holds(index, term uint64) bool {
	var entry raft.Log
	return s.GetLog(index, &entry) == nil && entry.Term == term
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

// GetLog implements raft.LogStore.
func (s *store) GetLog(index uint64, entry *raft.Log) error {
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
	return s.BoltStore.GetLog(index, entry)
}

// StoreLog implements raft.LogStore.
func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (s *store) StoreLogs(entries []*raft.Log) error {
	if err := s.disk.stopOn(s.append(entries)); err != nil {
		return err
	}
	// A new configuration may leave it alone, and so commit what is here at once.
	if entries[0].Type == raft.LogConfiguration || s.alone != nil && s.alone() {
		return s.disk.sync()
	}
	return nil
}

func (s *store) append(entries []*raft.Log) error {
	s.mu.Lock()
	defer s.mu.Unlock()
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
	if err := s.BoltStore.StoreLogs(entries); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved = s.unsaved[len(entries):]
	saved := len(s.recent) - len(s.unsaved)
	keep := saved
	for bytes := 0; keep > max(0, saved-cachedEntries); keep-- {
		if bytes += len(s.recent[keep-1].Data); bytes > cachedBytes {
			break
		}
	}
	s.recent = slices.Clone(s.recent[keep:])
	return nil
}

// DeleteRange implements raft.LogStore, for a start or an end of the log. Entries
// are appended meanwhile only if it is a start, and those lie behind it.
func (s *store) DeleteRange(from, through uint64) error {
	return s.disk.checkpoint(func() error {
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
		return s.BoltStore.DeleteRange(from, through)
	})
}
