package replica

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"
)

// snapshotStore keeps a replica's latest snapshot.
type snapshotStore struct {
	*raft.FileSnapshotStore
	dir string
}

func openSnapshots(dir string, logger *slog.Logger) (snapshotStore, error) {
	files, err := raft.NewFileSnapshotStoreWithLogger(dir, 1, libraryLogger(logger))
	return snapshotStore{files, dir}, err
}

// Create syncs the names of the new snapshot's files, which the library does not before it deletes the old one.
func (s snapshotStore) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, since uint64, via raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.FileSnapshotStore.Create(version, index, term, members, since, via)
	if err != nil {
		return nil, err
	}
	if err := SyncDir(filepath.Join(s.dir, "snapshots", sink.ID()+".tmp")); err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return sink, nil
}

// eachSnapshot visits the folders of the finished snapshots, or of the unfinished.
func eachSnapshot(replica string, unfinished bool, visit func(dir string) error) error {
	dir := filepath.Join(replica, "snapshots")
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if err == nil && strings.HasSuffix(entry.Name(), ".tmp") == unfinished {
			err = visit(filepath.Join(dir, entry.Name()))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil // there is none yet, or a newer one has replaced it
	}
	return err
}
