package storage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// format is the first in which a table's footer has a checksum too. A change makes older releases refuse the directory.
	format = pebble.FormatTableFormatV6
	// markKey has the store's owner and index. It lies before every row.
	markKey = "\x00mark"
)

// ErrClosed is the Err of a store that was read after Close.
var ErrClosed = errors.New("the store is closed")

// tables is a store's Pebble database.
type tables struct {
	Config
	options *pebble.Options
	db      atomic.Pointer[pebble.DB] // nil until there are rows
	torn    string                    // a manifest that was found so, which stays until Pebble next writes one
	failure atomic.Pointer[error]
	// halted is closed when Pebble has stopped one of its goroutines for good, perhaps with its lock held.
	halted chan struct{}
	halt   func()

	lives    sync.Mutex
	closed   bool
	users    sync.WaitGroup
	versions map[*version]struct{}
}

func newTables(config Config) *tables {
	t := &tables{Config: config, halted: make(chan struct{}), versions: map[*version]struct{}{}}
	t.halt = sync.OnceFunc(func() { close(t.halted) })
	t.Cache.stores.Add(1)
	return t
}

func (t *tables) describe(err error) error { return fmt.Errorf("the store %s: %w", t.Dir, err) }

// Err is why a read has failed, or nil.
func (t *tables) Err() error {
	if err := t.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (t *tables) fail(err error) {
	if err != nil && t.failure.CompareAndSwap(nil, new(t.describe(err))) && !errors.Is(err, ErrClosed) {
		t.Fail(t.Err())
	}
}

// use keeps Close waiting while work uses the database.
func (t *tables) use(work func() error) error {
	t.lives.Lock()
	if t.closed {
		t.lives.Unlock()
		return ErrClosed
	}
	t.users.Add(1)
	t.lives.Unlock()
	defer t.users.Done()
	return work()
}

// await runs work that takes Pebble's lock, and gives up on it if Pebble halts.
func (t *tables) await(work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-t.halted:
		return t.Err()
	}
}

// open returns nil if there are no rows on disk.
func (t *tables) open() (*version, error) {
	if _, err := os.Stat(t.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err := t.settleManifest(); err != nil {
		return nil, err
	}
	if err := t.create(); errors.Is(err, pebble.ErrDBDoesNotExist) {
		return nil, nil // a crash has cut its making short
	} else if err != nil {
		return nil, err
	}
	return t.latest()
}

func (t *tables) create() error {
	if t.db.Load() != nil {
		return nil
	}
	t.options = &pebble.Options{Cache: t.Cache.blocks, FileCache: t.Cache.files(), FS: files{vfs.Default}, ReadOnly: t.ReadOnly,
		FormatMajorVersion: format, DisableWAL: true, Logger: logger{t},
		MaxManifestFileSize:   1 << 20, // a start reads it all
		L0CompactionThreshold: 8,
		EventListener: &pebble.EventListener{
			DataCorruption: func(info pebble.DataCorruptionInfo) { t.fail(fmt.Errorf("%s is damaged: %w", info.Path, info.Details)) },
			BackgroundError: func(err error) {
				if !errors.Is(err, pebble.ErrCancelledCompaction) {
					t.fail(err) // Pebble would try again without a pause
				}
			}}}
	// Every new name is a look-up that misses, and each false positive reads a block from the disk.
	const bitsPerKey = 14
	t.options.Levels[0] = pebble.LevelOptions{FilterPolicy: bloom.FilterPolicy(bitsPerKey), BlockSize: 8 << 10}
	t.options.ApplyCompressionSettings(func() pebble.DBCompressionSettings { return pebble.DBCompressionFastest })
	t.options.EnsureDefaults()
	return t.await(func() (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("it is damaged: %v", cause)
			}
		}()
		db, err := pebble.Open(t.Dir, t.options)
		t.db.Store(db)
		return err
	})
}

func (t *tables) mark(index uint64) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, index), t.Owner)
}

// latest returns the rows as they are on disk now, or nil if none ever were.
func (t *tables) latest() (*version, error) {
	v := &version{tables: t}
	if err := t.await(func() error { v.snapshot = t.db.Load().NewSnapshot(); return nil }); err != nil {
		return nil, err
	}
	t.lives.Lock()
	t.versions[v.hold()] = struct{}{}
	t.lives.Unlock()
	mark, err := v.read(markKey)
	if err != nil || mark == nil {
		v.release()
		return nil, err
	}
	if _, _ = binary.Decode(mark, binary.BigEndian, &v.index); string(mark) != string(t.mark(v.index)) { // one that is too short differs too
		return nil, errors.New("it is damaged: it belongs to another replica")
	}
	return v, nil
}

// Close waits for the reads under way. Later ones fail.
func (t *tables) Close() error {
	t.lives.Lock()
	t.closed = true
	t.lives.Unlock()
	t.Cache.stores.Add(-1)
	db := t.db.Load()
	if db == nil {
		return nil
	}
	return t.await(func() (err error) {
		t.users.Wait()
		for v := range t.versions {
			err = errors.Join(err, v.close())
		}
		return errors.Join(err, db.Close())
	})
}

// logger implements pebble.Logger.
type logger struct{ *tables }

func (l logger) Infof(format string, args ...any) { l.Logger.Debug(fmt.Sprintf(format, args...)) }

func (l logger) Errorf(format string, args ...any) { l.Logger.Warn(fmt.Sprintf(format, args...)) }

// Fatalf must not return. Pebble calls it when it cannot write its manifest, such as on a full disk.
func (l logger) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	for _, arg := range args {
		if cause, ok := arg.(error); ok {
			err = fmt.Errorf("writing its manifest: %w", cause)
		}
	}
	l.fail(err)
	l.halt()
	select {}
}
