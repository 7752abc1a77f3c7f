package storage

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// files is the file system as Pebble sees it.
type files struct{ vfs.FS }

// Lock leaves that to the data directory. Pebble's own lock would outlast a database that has halted.
func (files) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

// Open hides the options of the last start. They have no checksum and are always the same, so reading them could only refuse a sound store.
func (f files) Open(path string, options ...vfs.OpenOption) (vfs.File, error) {
	if strings.HasPrefix(filepath.Base(path), "OPTIONS-") {
		path = os.DevNull
	}
	return f.FS.Open(path, options...)
}

// Create implements vfs.FS. Pebble makes a manifest and then its marker, and removes the old marker, with no sync in
// between. A loss of power that keeps the later change alone would leave no store.
func (f files) Create(path string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := f.syncBeforeMarker(path); err != nil {
		return nil, err
	}
	return f.FS.Create(path, category)
}

// Remove implements vfs.FS.
func (f files) Remove(path string) error {
	if err := f.syncBeforeMarker(path); err != nil {
		return err
	}
	return f.FS.Remove(path)
}

func (f files) syncBeforeMarker(path string) error {
	if !strings.HasPrefix(filepath.Base(path), "marker.") {
		return nil
	}
	return f.syncDir(filepath.Dir(path))
}

func (f files) syncDir(path string) error {
	dir, err := f.OpenDir(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
