package replica

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/cluster/journal"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/wire"
)

// Disk holds the logs of all of a node's replicas.
//
// A write to bbolt syncs twice, and each group's on its own. So new entries go
// to one journal, whose syncs the groups share, and on to their logs in bulk.
type Disk struct {
	DiskConfig
	journal   *journal.Journal
	witnesses *witness.File
	run       uint64 // see wire.Progress
	failed    atomic.Bool
	mu        sync.Mutex // is held through a checkpoint's saving
	stores    map[string]*store
	closed    chan struct{}
	workers   sync.WaitGroup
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
	Dir string
	// Directory is the id of the node's data directory, to which the checksums tie all files.
	Directory string
	// Groups has each replica's Member.Since.
	Groups map[string]uint64
	// Unsealed is set if the first release may have written here. What it wrote is given checksums.
	Unsealed bool
	// CacheBytes is the memory for the replicas' rows; 0 means the default.
	CacheBytes int64
	// Fail is told why the node has to stop. It must not block.
	Fail func(error)
	// Logger may be nil.
	Logger *slog.Logger
	// OpenJournal is for a simulated disk; nil means the real one.
	OpenJournal journal.OpenFunc

	cache *storage.Cache
}

// withDefaults also makes the cache, which the caller closes.
func (c DiskConfig) withDefaults() DiskConfig {
	if c.OpenJournal == nil {
		c.OpenJournal = journal.OpenFile
	}
	c.Logger, c.cache = cmp.Or(c.Logger, slog.New(slog.DiscardHandler)), storage.NewCache(cmp.Or(c.CacheBytes, storage.DefaultCacheBytes))
	return c
}

// OpenDisk checks and opens what CreateDisk made.
func OpenDisk(config DiskConfig) (_ *Disk, err error) {
	d := &Disk{DiskConfig: config.withDefaults(), run: rand.Uint64(), stores: map[string]*store{}, closed: make(chan struct{})}
	if d.witnesses, err = witness.Open(d.Dir); err != nil {
		d.cache.Close()
		return nil, unlessEnvironment(err)
	}
	if err = d.openStores(); err == nil {
		d.journal, err = journal.Open(d.journalFiles(), d.OpenJournal, d.witnessJournal)
	}
	if err != nil {
		return nil, errors.Join(err, d.closeStores())
	}
	// What a crash left of a replica that was being added or dropped.
	entries, _ := os.ReadDir(d.Dir)
	for _, entry := range entries {
		if entry.IsDir() && d.stores[entry.Name()] == nil {
			_ = os.RemoveAll(filepath.Join(d.Dir, entry.Name())) // it only takes room
		}
	}
	d.workers.Go(d.syncWitnesses)
	d.workers.Go(func() {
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

func (d *Disk) openStores() error {
	journaled, err := d.readJournal(d.witnesses.Of(journalSubject, ""))
	if err != nil {
		return err
	}
	for _, group := range slices.Sorted(maps.Keys(d.Groups)) {
		c, err := d.inspect(group, journaled[group], d.witnesses.Of(group, ""), false)
		if err != nil {
			return err
		}
		if d.stores[group], err = newStore(d, group, d.Groups[group], c); err != nil {
			return err
		}
	}
	return SyncDir(d.Dir)
}

// fail also ends the node's replies at once.
func (d *Disk) fail(err error) {
	d.failed.Store(true)
	d.Fail(err)
}

// unlessEnvironment calls a failure to read damage, unless room or rights would fix it.
// It is not for the libraries' errors, which often drop the errno.
func unlessEnvironment(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.ENOENT && errno != syscall.EIO {
		return err
	}
	if errors.Is(err, ErrDamaged) {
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
func (d *Disk) Add(group string, since uint64) error { return d.add(group, since, hardState{}, nil) }

// Found makes the log of one of a new group's first voters. Each of them writes the same, as in CreateDisk.
func (d *Disk) Found(group string, since uint64, voters []Member, clusterConfig *wire.ClusterConfig) error {
	_, entries, err := firstEntries(group, voters, clusterConfig)
	if err != nil {
		return err
	}
	return d.add(group, since, hardState{term: 1}, entries)
}

func (d *Disk) add(group string, since uint64, hard hardState, entries []*raft.Log) error {
	if own := d.witnesses.Of(group, ""); own.GetSince() == since && own.GetProgress().GetTerm() > hard.term {
		return damage{fmt.Errorf("the data in %s has gone back in time: this node has run its replica of %s before, and has no log of it", d.Dir, group)}
	}
	log, err := newLog(d.home(group), hard.term)
	if err != nil {
		return err
	}
	rows, err := d.openRows(log.home, 0, false)
	if err != nil {
		return errors.Join(err, log.close())
	}
	s, err := newStore(d, group, since, contents{log: log, hardState: hard, rows: rows, journaled: entries})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stores[group] = s
	return errors.Join(err, SyncDir(d.Dir))
}

// Drop deletes a closed replica's log. In between it calls forget, after which OpenDisk must not be asked for the group.
func (d *Disk) Drop(group string, forget func() error) error {
	return d.checkpoint(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		s := d.stores[group]
		delete(d.stores, group)
		if err := errors.Join(s.close(), forget()); err != nil {
			return err
		}
		return os.RemoveAll(s.log.dir)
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

func (c DiskConfig) journalFiles() journal.Files {
	return journal.Files{Dir: c.Dir, Owner: c.Directory, Unsealed: c.Unsealed}
}

// readJournal returns the journal's entries by group, in order.
func (c DiskConfig) readJournal(own *wire.Witness) (map[string][]*raft.Log, error) {
	records, err := journal.Read(c.journalFiles(), journal.Mark{Salt: own.GetProgress().GetRun(), End: own.GetProgress().GetIndex()})
	if err != nil {
		return nil, unlessEnvironment(err)
	}
	entries := map[string][]*raft.Log{}
	for _, record := range records {
		var about wire.Journaled
		size, n := binary.Uvarint(record)
		if n <= 0 || size > uint64(len(record)-n) || decodeStrictly(record[n:][:size], &about) != nil {
			return nil, damage{errors.New("the journal has a record that this node cannot read")}
		}
		if _, held := c.Groups[about.GetGroup()]; !held {
			return nil, damage{fmt.Errorf("the journal has entries of %s, of which this node should have no replica", about.GetGroup())}
		}
		entries[about.GetGroup()] = append(entries[about.GetGroup()], &raft.Log{Index: about.GetIndex(), Term: about.GetTerm(),
			Type: raft.LogType(about.GetType()), Data: record[n:][size:]})
	}
	for _, own := range entries {
		slices.SortFunc(own, func(a, b *raft.Log) int { return cmp.Compare(a.Index, b.Index) })
	}
	return entries, nil
}

// Checkpoint leaves nothing in the journal, and syncs the witnesses. It returns damage if the journal's files are gone.
func (d *Disk) Checkpoint() error {
	if d.failed.Load() {
		return nil
	}
	if err := d.checkpoint(d.witnesses.Sync); err != nil {
		return err
	}
	if err := d.journal.CheckNames(); err != nil {
		return unlessEnvironment(err)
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

// Close closes the files, once the replicas are closed. It syncs nothing.
func (d *Disk) Close() error {
	close(d.closed)
	d.workers.Wait()
	return errors.Join(d.journal.Close(), d.closeStores())
}

func (d *Disk) closeStores() (err error) {
	for _, s := range d.stores {
		err = errors.Join(err, s.close())
	}
	d.cache.Close()
	return errors.Join(err, d.witnesses.Close())
}
