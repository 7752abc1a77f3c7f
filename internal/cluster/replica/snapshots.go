package replica

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// The library keeps a snapshot in a folder named TERM-INDEX-TIME, with a checksum of its state and none of its description.
const (
	snapshotsDir = "snapshots"
	metaFile     = "meta.json"
	stateFile    = "state.bin"
	unfinished   = ".tmp"
	// sealPrefix names an empty file after the description's checksum. The first release passes over it, and no crash tears a name.
	sealPrefix = "checksum-"
)

// storedSnapshot is the library's description of a snapshot.
type storedSnapshot struct {
	raft.SnapshotMeta
	CRC     []byte
	dir     string
	replica home
}

func (s *storedSnapshot) damaged(cause error) error {
	if !errors.Is(unlessEnvironment(cause), ErrDamaged) {
		return cause
	}
	return damage{fmt.Errorf("the snapshot %s is damaged: %w", s.dir, cause)}
}

// index is 0 if there is no snapshot.
func (s *storedSnapshot) index() uint64 {
	if s == nil {
		return 0
	}
	return s.Index
}

// sealPath leaves out the size and the state's checksum, which are held against the state itself.
func (s *storedSnapshot) sealPath() string {
	described := fmt.Appendf(nil, "%s %d %d %d %d %s", s.ID, s.Version, s.Index, s.Term, s.ConfigurationIndex, raft.EncodeConfiguration(s.Configuration))
	return filepath.Join(s.dir, fmt.Sprintf("%s%08x", sealPrefix, s.replica.checksum(described)))
}

// seal also syncs the names of the snapshot's files, which the library does not before it deletes the old one.
// A loss of power could otherwise leave neither.
func (s *storedSnapshot) seal() error {
	return errors.Join(os.WriteFile(s.sealPath(), nil, 0o600), SyncDir(s.dir))
}

// snapshotFolders lists the finished snapshots of a replica, the latest last, and those that are not.
func snapshotFolders(replica string) (finished, others []string, _ error) {
	entries, err := os.ReadDir(filepath.Join(replica, snapshotsDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	for _, entry := range entries {
		if dir := filepath.Join(replica, snapshotsDir, entry.Name()); strings.HasSuffix(dir, unfinished) {
			others = append(others, dir)
		} else if entry.IsDir() {
			finished = append(finished, dir)
		}
	}
	slices.SortFunc(finished, func(a, b string) int {
		return cmp.Or(slices.Compare(termAndIndex(a), termAndIndex(b)), cmp.Compare(a, b))
	})
	return finished, others, err
}

func termAndIndex(dir string) []uint64 {
	var term, index uint64
	_, _ = fmt.Sscanf(filepath.Base(dir), "%d-%d-", &term, &index) // any other name sorts first
	return []uint64{term, index}
}

// latestSnapshot returns a replica's checked description of it, or nil. With errUnsealed it is returned all the same.
// The library would pass over one that it cannot read, and start with an older state or none.
func latestSnapshot(replica home) (*storedSnapshot, error) {
	finished, _, err := snapshotFolders(replica.dir)
	if err != nil || len(finished) == 0 {
		return nil, err
	}
	s := &storedSnapshot{dir: finished[len(finished)-1], replica: replica}
	data, err := ReadUncached(filepath.Join(s.dir, metaFile))
	if err == nil {
		err = json.Unmarshal(data, s)
	}
	state, stateErr := os.Stat(filepath.Join(s.dir, stateFile))
	files, filesErr := os.ReadDir(s.dir)
	seal := slices.IndexFunc(files, func(file fs.DirEntry) bool { return strings.HasPrefix(file.Name(), sealPrefix) })
	switch err := cmp.Or(err, stateErr, filesErr); {
	case err != nil:
		return nil, s.damaged(err)
	case state.Size() != s.Size:
		return nil, s.damaged(fmt.Errorf("it has %d bytes, and should have %d", state.Size(), s.Size))
	case s.ID != filepath.Base(s.dir) || !slices.Equal(termAndIndex(s.dir), []uint64{s.Term, s.Index}) || seal >= 0 && files[seal].Name() != filepath.Base(s.sealPath()):
		return nil, s.damaged(errors.New("the checksum of its description does not match"))
	case seal < 0:
		return s, s.damaged(errUnsealed)
	default:
		return s, nil
	}
}

// checkState reads a snapshot's state through.
func (s *storedSnapshot) checkState(state io.Reader) error {
	hash := crc64.New(crc64.MakeTable(crc64.ECMA))
	if _, err := io.Copy(hash, state); err != nil {
		return s.damaged(err)
	}
	if !bytes.Equal(hash.Sum(nil), s.CRC) {
		return s.damaged(errors.New("its checksum does not match"))
	}
	return nil
}

var errReplaced = errors.New("a later snapshot has replaced it")

// snapshotStore keeps only a replica's latest snapshot: the log that an older one would need is gone.
type snapshotStore struct {
	files   *raft.FileSnapshotStore
	replica home
	fail    func(error)

	latest atomic.Pointer[storedSnapshot]

	mu         sync.Mutex // is held while a new snapshot replaces the old
	unreadable error      // why Open last failed, which the library does not pass on
}

func openSnapshots(replica home, latest *storedSnapshot, logger *slog.Logger, fail func(error)) (*snapshotStore, error) {
	files, err := raft.NewFileSnapshotStoreWithLogger(replica.dir, 1, libraryLogger(logger))
	if err != nil {
		return nil, err
	}
	// The library would leave for ever a snapshot that a crash has cut short.
	_, leftovers, err := snapshotFolders(replica.dir)
	for _, dir := range leftovers {
		err = errors.Join(err, os.RemoveAll(dir))
	}
	// A process that was killed may have left the latest in place and not synced.
	err = errors.Join(err, SyncDir(filepath.Join(replica.dir, snapshotsDir)), SyncDir(replica.dir))
	s := &snapshotStore{files: files, replica: replica, fail: fail}
	s.latest.Store(latest)
	return s, err
}

// List implements raft.SnapshotStore.
func (s *snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	if latest := s.latest.Load(); latest != nil {
		return []*raft.SnapshotMeta{new(latest.SnapshotMeta)}, nil
	}
	return nil, nil
}

// Open implements raft.SnapshotStore. The library checks the state before it returns any.
func (s *snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	latest := s.latest.Load()
	if latest == nil || latest.ID != id {
		return nil, nil, errReplaced
	}
	_, state, err := s.files.Open(id)
	if s.unreadable = nil; err != nil {
		if s.unreadable = latest.damaged(err); errors.Is(s.unreadable, ErrDamaged) {
			s.fail(s.unreadable)
		}
	}
	return new(latest.SnapshotMeta), state, s.unreadable
}

// Create implements raft.SnapshotStore.
func (s *snapshotStore) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration, since uint64, via raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.files.Create(version, index, term, members, since, via)
	if err != nil {
		return nil, err
	}
	begun := storedSnapshot{replica: s.replica, dir: filepath.Join(s.replica.dir, snapshotsDir, sink.ID()+unfinished),
		SnapshotMeta: raft.SnapshotMeta{Version: version, ID: sink.ID(), Index: index, Term: term, Configuration: members, ConfigurationIndex: since}}
	if err := begun.seal(); err != nil {
		return nil, errors.Join(err, sink.Cancel())
	}
	return snapshotSink{sink, s}, nil
}

type snapshotSink struct {
	raft.SnapshotSink
	store *snapshotStore
}

// Close implements raft.SnapshotSink.
func (s snapshotSink) Close() error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if err := s.SnapshotSink.Close(); err != nil {
		return err
	}
	latest, err := latestSnapshot(s.store.replica)
	if err != nil {
		s.store.fail(err)
		return err
	}
	s.store.latest.Store(latest)
	return nil
}
