package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/cluster/journal"
	"github.com/decree/decree/internal/wire"
)

// Disk holds the logs of all of a node's replicas.
//
// A write to bbolt syncs twice, and each group's on its own. So new entries go
// to one journal, whose syncs the groups share, and on to their logs in bulk.
type Disk struct {
	dir     string
	journal *journal.Journal
	mu      sync.Mutex // is held through a checkpoint's saving
	stores  map[string]*store
	fail    func(error)
	closed  chan struct{}
	saver   sync.WaitGroup
}

// SyncDir makes the names in a directory durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// DiskConfig describes a Disk.
type DiskConfig struct {
	Dir    string
	Groups []string
	// Fail is told why the node has to stop. It must not block.
	Fail func(error)
	// OpenJournal is for a simulated disk; nil means the real one.
	OpenJournal journal.OpenFunc
}

// OpenDisk opens what CreateDisk made.
func OpenDisk(config DiskConfig) (_ *Disk, err error) {
	dir := config.Dir
	if config.OpenJournal == nil {
		config.OpenJournal = journal.OpenFile
	}
	d := &Disk{dir: dir, stores: map[string]*store{}, fail: config.Fail, closed: make(chan struct{})}
	for _, name := range config.Groups {
		s, err := openStore(d, name, filepath.Join(dir, name))
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", name, unlessEnvironment(err)), d.closeStores())
		}
		d.stores[name] = s
	}
	if d.journal, err = journal.Open(dir, config.OpenJournal, d.replay); err != nil {
		return nil, errors.Join(unlessEnvironment(err), d.closeStores())
	}
	// What a crash left of a replica that was being added or dropped.
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() && d.stores[entry.Name()] == nil {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // it only takes room
		}
	}
	d.saver.Go(func() {
		for {
			select {
			case <-d.journal.Due():
				_ = d.checkpoint(nil) // a failure stops the node
			case <-d.closed:
				return
			}
		}
	})
	return d, nil
}

// unlessEnvironment calls a failure to open damage, unless room or rights would fix it.
func unlessEnvironment(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.ENOENT && errno != syscall.EIO {
		return err
	}
	return damage{err}
}

func (d *Disk) store(group string) *store {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stores[group]
}

// Add makes an empty log, for a replica that its group's leader will fill.
func (d *Disk) Add(group string) error {
	dir := filepath.Join(d.dir, group)
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	log, err := openLog(dir)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stores[group] = &store{BoltStore: log, disk: d, group: group, dir: dir}
	return errors.Join(SyncDir(dir), SyncDir(d.dir))
}

// Drop deletes a closed replica's log. In between it calls forget, after which OpenDisk must not be asked for the group.
func (d *Disk) Drop(group string, forget func() error) error {
	return d.checkpoint(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		s := d.stores[group]
		delete(d.stores, group)
		if err := errors.Join(s.Close(), forget()); err != nil {
			return err
		}
		return os.RemoveAll(s.dir)
	})
}

// record adds an entry to the journal: the length of a wire.Journaled, that, and the entry's data.
func (d *Disk) record(group string, entry *raft.Log) (journal.Position, error) {
	about := &wire.Journaled{Group: group, Index: entry.Index, Term: entry.Term, Type: uint32(entry.Type)}
	head, err := proto.MarshalOptions{}.MarshalAppend(binary.AppendUvarint(make([]byte, 0, 64), uint64(proto.Size(about))), about)
	if err != nil {
		return 0, err
	}
	return d.journal.Append(head, entry.Data), nil
}

// sync returns once all that the logs have taken is durable.
func (d *Disk) sync() error { return d.stopOn(d.journal.Sync(d.journal.End())) }

// replay needs no order: a log is cut only behind a checkpoint, so the journal
// never has two entries for one index, nor one that was cut.
func (d *Disk) replay(records [][]byte) error {
	entries := map[*store][]*raft.Log{}
	for _, record := range records {
		var about wire.Journaled
		size, n := binary.Uvarint(record)
		if n <= 0 || size > uint64(len(record)-n) || decodeStrictly(record[n:][:size], &about) != nil || d.stores[about.GetGroup()] == nil {
			return errors.New("the journal has a record that this node cannot read")
		}
		s := d.stores[about.GetGroup()]
		entries[s] = append(entries[s], &raft.Log{Index: about.GetIndex(), Term: about.GetTerm(),
			Type: raft.LogType(about.GetType()), Data: record[n:][size:]})
	}
	for s, own := range entries {
		if err := s.BoltStore.StoreLogs(own); err != nil {
			return err
		}
	}
	return nil
}

// checkpoint moves the journal's entries to their logs, and then calls after, unless that is nil.
func (d *Disk) checkpoint(after func() error) error {
	return d.stopOn(d.journal.Checkpoint(func() (err error) {
		d.mu.Lock()
		defer d.mu.Unlock()
		for _, s := range d.stores {
			err = errors.Join(err, s.save())
		}
		return err
	}, after))
}

// Close closes the files, once the replicas are closed.
func (d *Disk) Close() error {
	close(d.closed)
	d.saver.Wait()
	return errors.Join(d.journal.Close(), d.closeStores())
}

func (d *Disk) closeStores() (err error) {
	for _, s := range d.stores {
		err = errors.Join(err, s.Close())
	}
	return err
}
