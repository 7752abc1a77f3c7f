package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/decree/decree/api/wire"
	"github.com/decree/decree/internal/faults"
)

const (
	logFile = "log.db"
	// cachedEntries spares a leader the disk for followers that keep up.
	cachedEntries = 2 * entriesPerAppend
)

// store is a replica's directory: its log, its votes and its snapshot.
type store struct {
	*raftboltdb.BoltStore
	cache     *raft.LogCache
	snapshots *raft.FileSnapshotStore
	fail      func(error)
}

// Create fills a new replica's directory. Every founder writes the same two
// entries, the members and the charter, so no command ever meets a state
// machine that lacks its settings.
func Create(dir string, members []Member, charter *wire.Charter) error {
	// What is there is the rest of a founding that a crash cut short.
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	found, err := EncodeCommand(&wire.Command{Kind: &wire.Command_Found{Found: charter}})
	if err != nil {
		return err
	}
	var voters raft.Configuration
	for _, member := range members {
		voters.Servers = append(voters.Servers, raft.Server{ID: member.id(), Address: member.address()})
	}
	log, err := openLog(dir)
	if err != nil {
		return err
	}
	settings := raft.DefaultConfig()
	settings.LocalID = members[0].id() // only validated
	err = raft.BootstrapCluster(settings, log, log, raft.NewInmemSnapshotStore(), nil, voters)
	if err == nil {
		err = log.StoreLog(&raft.Log{Index: 2, Term: 1, Type: raft.LogCommand, Data: SealEntry(found)})
	}
	return errors.Join(err, log.Close(), SyncDir(dir))
}

// SyncDir makes the names in a directory durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func openLog(dir string) (*raftboltdb.BoltStore, error) {
	// The default freelist is written with every commit, and grows with every truncation.
	options := &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType}
	return raftboltdb.New(raftboltdb.Options{Path: filepath.Join(dir, logFile), BoltOptions: options})
}

func openStore(dir string, logger *slog.Logger, fail func(error)) (*store, error) {
	// bbolt would make a new file, and the replica would have forgotten its votes.
	if info, err := os.Stat(filepath.Join(dir, logFile)); err != nil || info.Size() == 0 {
		return nil, fmt.Errorf("the log %s is missing or empty; a replica cannot run without the log that it voted with",
			filepath.Join(dir, logFile))
	}
	log, err := openLog(dir)
	if err != nil {
		return nil, fmt.Errorf("opening the log in %s: %w", dir, err)
	}
	s := &store{BoltStore: log, fail: fail}
	// One is kept: the log that an older one would need is gone.
	if s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(dir, 1, libraryLogger(logger)); err == nil {
		s.cache, err = raft.NewLogCache(cachedEntries, s)
	}
	if err == nil {
		err = s.dropSupersededLog()
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return s, nil
}

// IsMonotonic has the library drop the whole log when it installs a leader's
// snapshot. Otherwise entries that never committed would stay before it, and
// could be sent to others.
func (*store) IsMonotonic() bool { return true }

// dropSupersededLog finishes that job after a crash in the middle of it.
func (s *store) dropSupersededLog() error {
	snapshots, err := s.snapshots.List()
	if err != nil || len(snapshots) == 0 {
		return err
	}
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil || last == 0 || first > snapshots[0].Index {
		return err
	}
	if last >= snapshots[0].Index {
		var entry raft.Log
		if err := s.GetLog(snapshots[0].Index, &entry); err != nil || entry.Term == snapshots[0].Term {
			return err
		}
	}
	return s.BoltStore.DeleteRange(first, last)
}

// StoreLog implements raft.LogStore.
func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs implements raft.LogStore.
func (s *store) StoreLogs(entries []*raft.Log) error {
	if err := faults.DiskError(); err != nil {
		return s.stopOn(err)
	}
	return s.stopOn(s.BoltStore.StoreLogs(entries))
}

// DeleteRange implements raft.LogStore.
func (s *store) DeleteRange(first, last uint64) error {
	return s.stopOn(s.BoltStore.DeleteRange(first, last))
}

// stopOn stops the node. The library would only log the error and go on, with
// an idea of the log that may no longer be the disk's.
func (s *store) stopOn(err error) error {
	if err != nil {
		s.fail(fmt.Errorf("writing the log: %w", err))
	}
	return err
}
