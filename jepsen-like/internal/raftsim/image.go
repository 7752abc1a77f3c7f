package raftsim

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// takeImage copies the directory of a node that stands still, so that nothing
// it writes while it is torn down is there at its next start.
func takeImage(from, to string, d *drive) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		target := to + strings.TrimPrefix(path, from)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.Mkdir(target, 0o700)
		case d.owns(path):
			return os.Link(path, target) // it is large, and takes no more writes
		default:
			return copySparse(path, target)
		}
	})
}

// copySparse skips holes, of which bbolt's files have megabytes.
func copySparse(from, to string) (err error) {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	for end := int64(0); ; {
		start, err := source.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			size, err := source.Seek(0, io.SeekEnd)
			return errors.Join(err, target.Truncate(size))
		}
		if err == nil {
			end, err = source.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(target, start), io.NewSectionReader(source, start, end-start))
		}
		if err != nil {
			return err
		}
	}
}
