package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Scrubber is how Scrub reads.
type Scrubber struct {
	Open func(path string) (*os.File, error)
	// Pace is told of each read, and may wait. Its error ends the scrub.
	Pace func(bytes int) error
}

// Scrub holds every block of the store's files against its checksum, past the cache.
func (t *tables) Scrub(with Scrubber) error {
	if t.db.Load() == nil {
		return nil
	}
	paths, err := t.paths()
	for path := range paths {
		if err = t.checkTable(path, with); errors.Is(err, fs.ErrNotExist) {
			if now, listErr := t.paths(); !now[path] {
				err = listErr // a compaction has replaced it
			}
		}
		if err != nil {
			return t.describe(fmt.Errorf("%s is damaged: %w", filepath.Base(path), err))
		}
	}
	// A record that is being written looks damaged too, so a second look follows a pause.
	if err == nil && t.checkManifest(with) != nil {
		err = cmp.Or(with.Pace(tableBytes), t.checkManifest(with))
	}
	if err != nil {
		return t.describe(err)
	}
	return nil
}

func (t *tables) paths() (map[string]bool, error) {
	var levels [][]pebble.SSTableInfo
	err := t.use(func() (err error) {
		levels, err = t.db.Load().SSTables()
		return err
	})
	paths := map[string]bool{}
	for _, level := range levels {
		for _, table := range level {
			paths[filepath.Join(t.Dir, fmt.Sprintf("%06d.sst", uint64(table.BackingSSTNum)))] = true
		}
	}
	return paths, err
}

type paced struct {
	*os.File
	pace func(int) error
}

func (p paced) ReadAt(data []byte, offset int64) (int, error) {
	if err := p.pace(len(data)); err != nil {
		return 0, err
	}
	return p.File.ReadAt(data, offset)
}

func (p paced) Stat() (vfs.FileInfo, error) { return vfs.Default.Stat(p.Name()) }

func (t *tables) checkTable(path string, with Scrubber) error {
	file, err := with.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	readable, err := sstable.NewSimpleReadable(paced{file, with.Pace})
	if err != nil {
		return err
	}
	table, err := sstable.NewReader(context.Background(), readable, t.options.MakeReaderOptions())
	if err != nil {
		return err
	}
	return errors.Join(table.ValidateBlockChecksums(), table.Close())
}

// checkManifest is stricter than Pebble, which takes any damage there for the end.
func (t *tables) checkManifest(with Scrubber) error {
	found, err := pebble.Peek(t.Dir, vfs.Default)
	if err == nil && t.ReadOnly {
		return nil // it is as a start would find it
	}
	if err != nil || !found.Exists || found.FormatMajorVersion != format {
		return errors.Join(err, errors.New("it is damaged: a marker is missing"))
	}
	if found.ManifestFilename == t.torn {
		return nil
	}
	file, err := with.Open(found.ManifestFilename)
	if errors.Is(err, fs.ErrNotExist) {
		if again, _ := pebble.Peek(t.Dir, vfs.Default); again != nil && again.ManifestFilename != found.ManifestFilename {
			return nil // it has just been written anew
		}
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if err := readRecords(file); err != nil {
		return fmt.Errorf("%s is damaged: %w", filepath.Base(found.ManifestFilename), err)
	}
	return nil
}

func readRecords(manifest io.Reader) error {
	for records := record.NewReader(manifest, 0); ; {
		each, err := records.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = io.Copy(io.Discard, each)
		}
		if err != nil {
			return err
		}
	}
}

// settleManifest comes before Pebble opens the store. A process that was killed may have left its last record
// unsynced, and Pebble deletes at once the tables which that record replaces.
func (t *tables) settleManifest() error {
	found, err := pebble.Peek(t.Dir, vfs.Default)
	if err != nil || !found.Exists {
		return err
	}
	file, err := os.Open(found.ManifestFilename)
	if err != nil {
		return err
	}
	if readRecords(file) != nil {
		t.torn = found.ManifestFilename
	}
	return errors.Join(file.Sync(), file.Close(), files{vfs.Default}.syncDir(t.Dir))
}
