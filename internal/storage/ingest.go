package storage

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/cockroachdb/pebble/v2"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

const (
	// incomingSuffix names the directory where tables are written before Pebble takes them.
	incomingSuffix = ".tmp"
	tableBytes     = 16 << 20
	// maxOverlap is how many tables a read may have to look into before new ones wait for compactions.
	maxOverlap  = 16
	overlapPoll = 10 * time.Millisecond
	// progressPause is between two reports of a long ingestion, such as a migration.
	progressPause = 5 * time.Second
)

// Fits returns nil if the store has the snapshot at an index, or can take it. Its first run of rows may be nil.
func (s *Store) Fits(index uint64, first *wire.Rows) error {
	if err := fits(s.Index(), index, first); err != nil {
		return s.describe(err)
	}
	return nil
}

func fits(stands, index uint64, first *wire.Rows) error {
	if since := first.GetSince(); stands > index || stands < index && since != 0 && since != stands {
		return fmt.Errorf("it is damaged: it stands at entry %d, which does not fit the snapshot at entry %d", stands, index)
	}
	return nil
}

// ingest writes rows into tables of their own, which Pebble then takes in one step. It returns nil if there are still no rows on disk.
func (t *tables) ingest(stands, index uint64, chunks iter.Seq[*wire.Chunk]) (next *version, _ error) {
	first, all, stop := fsm.First(chunks)
	defer stop()
	if err := fits(stands, index, first.GetRows()); err != nil || first == nil && stands == 0 {
		return nil, err
	}
	w := &writer{tables: t, dir: t.Dir + incomingSuffix, clears: first.GetRows().GetSince() == 0 && stands != 0}
	defer w.discard()
	err := t.use(func() error {
		if err := errors.Join(os.RemoveAll(w.dir), os.Mkdir(w.dir, 0o700), os.MkdirAll(t.Dir, 0o700)); err != nil {
			return err
		}
		err := t.create()
		if err == nil {
			err = w.write(index, all)
		}
		if err == nil {
			err = t.await(func() error {
				if err := t.awaitRoom(); err != nil {
					return err
				}
				return t.db.Load().Ingest(context.Background(), w.paths)
			})
		}
		if err == nil {
			next, err = t.latest()
		}
		return err
	})
	return next, err
}

// awaitRoom returns once level 0 has few enough sublevels. Pebble compacts by how many tables have one key. Those
// that each overlap only the one before, as rows in the order of time make them, add sublevels that it leaves alone.
func (t *tables) awaitRoom() error {
	for db := t.db.Load(); t.Err() == nil; {
		switch metrics := db.Metrics(); {
		case metrics.Levels[0].Sublevels <= maxOverlap:
			return nil
		case metrics.Compact.NumInProgress > 0:
			time.Sleep(overlapPoll)
		default:
			if err := compactCrowd(db); err != nil {
				return err
			}
		}
	}
	return t.Err()
}

// compactCrowd takes the rows of one of the machine's tables out of level 0: that which has the most files there.
func compactCrowd(db *pebble.DB) error {
	levels, err := db.SSTables()
	if err != nil {
		return err
	}
	byTable := map[byte][]pebble.SSTableInfo{}
	var crowd []pebble.SSTableInfo
	for _, file := range levels[0] {
		table := file.Smallest.UserKey[0]
		if byTable[table] = append(byTable[table], file); len(byTable[table]) > len(crowd) {
			crowd = byTable[table]
		}
	}
	if len(crowd) == 0 {
		return nil // a compaction has come between
	}
	first, last := lastKey, ""
	for _, file := range crowd {
		first, last = min(first, string(file.Smallest.UserKey)), max(last, string(file.Largest.UserKey))
	}
	return db.Compact(context.Background(), []byte(first), []byte(last+"\x00"), false)
}

// writer makes tables whose ranges of keys follow each other.
type writer struct {
	*tables
	dir    string
	clears bool // each table deletes what its range had before
	paths  []string

	table       *sstable.Writer
	start, last string
}

func (w *writer) write(index uint64, chunks iter.Seq[*wire.Chunk]) error {
	// The mark and each table of the machine's have files to themselves. One that spanned them would overlap all between.
	if err := w.add(markKey, w.mark(index)); err != nil {
		return err
	}
	count, reported := 0, time.Now()
	for chunk := range chunks {
		keys, values := chunk.GetRows().GetKeys(), chunk.GetRows().GetValues()
		if chunk.GetRows() == nil || len(keys) != len(values) {
			return fmt.Errorf("a run of rows is %w", fsm.ErrUnreadable)
		}
		for i, key := range keys {
			if err := w.add(string(key), values[i]); err != nil {
				return err
			}
		}
		if count += len(keys); time.Since(reported) > progressPause {
			reported = time.Now()
			w.Logger.Info("writing rows to the store", "rows", count)
		}
	}
	return w.finish(lastKey)
}

func (w *writer) add(key string, value []byte) error {
	if key <= w.last || key >= lastKey || key < firstKey && w.last != "" {
		return fmt.Errorf("the order of the rows is %w", fsm.ErrUnreadable)
	}
	if w.table != nil && (key[0] != w.last[0] || w.table.Raw().EstimatedSize() >= tableBytes) {
		if err := w.finish(key); err != nil {
			return err
		}
	}
	if w.table == nil {
		w.paths = append(w.paths, filepath.Join(w.dir, fmt.Sprint(len(w.paths), ".sst")))
		file, err := vfs.Default.Create(w.paths[len(w.paths)-1], vfs.WriteCategoryUnspecified)
		if err != nil {
			return err
		}
		w.table, w.start = sstable.NewWriter(objstorageprovider.NewFileWritable(file), w.options.MakeWriterOptions(0, w.db.Load().TableFormat())), key
	}
	if w.last = key; len(value) == 0 {
		return w.table.Delete([]byte(key))
	}
	return w.table.Set([]byte(key), value)
}

// finish syncs the table, whose range ends before a key.
func (w *writer) finish(end string) (err error) {
	if w.clears {
		err = w.table.DeleteRange([]byte(w.start), []byte(end)) // that spares the rows of its own ingestion
	}
	err, w.table = errors.Join(err, w.table.Close()), nil
	return err
}

// discard removes what Pebble has not taken. The next ingestion would too.
func (w *writer) discard() {
	if w.table != nil {
		_ = w.table.Close()
	}
	_ = os.RemoveAll(w.dir)
}
