package damage

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

// Copy is the files of a directory as they once were, by name.
type Copy map[string]saved

type saved struct {
	data []byte // less the zeros at its end
	size int64
}

func (s saved) equal(other saved) bool {
	return s.size == other.size && bytes.Equal(s.data, other.data)
}

// Take copies the directory of a node that is stopped.
func Take(dir string) (Copy, error) {
	names, err := files(dir)
	c := Copy{}
	for _, name := range names {
		data, failure := os.ReadFile(filepath.Join(dir, name))
		c[name], err = saved{slices.Clone(trimZeros(data)), int64(len(data))}, errors.Join(err, failure)
	}
	return c, err
}

// PutBack is a Harm that replaces the whole directory.
func (c Copy) PutBack(dir string, _ *rand.Rand) (string, error) {
	err := os.RemoveAll(dir)
	for name, file := range c {
		err = errors.Join(err, file.write(filepath.Join(dir, name)))
	}
	return "put the directory back", errors.Join(err, syncPath(filepath.Dir(dir)), filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, syncPath(path))
	}))
}

// PutOneBack is a Harm that replaces one of the files that have changed since.
func (c Copy) PutOneBack(dir string, random *rand.Rand) (string, error) {
	now, err := Take(dir)
	if err != nil {
		return "", err
	}
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(c)), func(name string) bool {
		present, exists := now[name]
		return !exists || present.equal(c[name])
	})
	if len(changed) == 0 {
		return "", errors.New("no file has changed since the copy")
	}
	name := pick(changed, random)
	path := filepath.Join(dir, name)
	return "put " + name + " back", errors.Join(c[name].write(path), syncPath(path))
}

func (s saved) write(path string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, s.data, 0o600), os.Truncate(path, s.size))
}
