// Package damage harms the files of a data directory. All of it is synced, so that no later loss of power undoes a part.
package damage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Harm damages a file under a directory, and says how. If a running node
// removes the file first, its error is fs.ErrNotExist.
type Harm func(dir string, random *rand.Rand) (how string, _ error)

// Flip flips from one to three bits of a file.
func Flip(dir string, random *rand.Rand) (string, error) {
	name, data, err := pickFilled(dir, random)
	if err != nil {
		return "", err
	}
	// Most of a log or a journal is zeros that nothing reads.
	var used []int
	for at, b := range data {
		if b != 0 {
			used = append(used, at)
		}
	}
	// What is in use of a journal is at its start.
	used = used[:max(1, len(used)>>random.IntN(8))]
	var offsets []int
	err = change(filepath.Join(dir, name), func(file *os.File) error {
		for range 1 + random.IntN(3) {
			at, b := used[random.IntN(len(used))], []byte{0}
			if _, err := file.ReadAt(b, int64(at)); err != nil || slices.Contains(offsets, at) {
				continue // a running node may have made the file shorter
			}
			b[0] ^= 1 << random.IntN(8)
			if _, err := file.WriteAt(b, int64(at)); err != nil {
				return err
			}
			offsets = append(offsets, at)
		}
		return nil
	})
	return fmt.Sprintf("flipped bits of %s at %v", name, offsets), err
}

// Truncate cuts a file short of its last byte that is not zero.
func Truncate(dir string, random *rand.Rand) (string, error) {
	name, data, err := pickFilled(dir, random)
	if err != nil {
		return "", err
	}
	size := int64(random.IntN(len(trimZeros(data))))
	if random.IntN(4) == 0 {
		size = 0
	}
	return fmt.Sprintf("cut %s to %d bytes", name, size), change(filepath.Join(dir, name), func(file *os.File) error { return file.Truncate(size) })
}

// Delete deletes a file.
func Delete(dir string, random *rand.Rand) (string, error) {
	names, err := files(dir)
	if err != nil {
		return "", err
	}
	name := pick(names, random)
	path := filepath.Join(dir, name)
	return "deleted " + name, errors.Join(os.Remove(path), syncPath(filepath.Dir(path)))
}

func files(dir string) (names []string, _ error) {
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	})
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s has no file", dir)
	}
	return names, err
}

// pick gives each kind of file the same chance, however many there are of it.
func pick(names []string, random *rand.Rand) string {
	kinds := map[string][]string{}
	for _, name := range names {
		kind, _, _ := strings.Cut(filepath.Base(name), "-")
		kinds[kind] = append(kinds[kind], name)
	}
	names = kinds[slices.Sorted(maps.Keys(kinds))[random.IntN(len(kinds))]]
	return names[random.IntN(len(names))]
}

// pickFilled picks a file that holds more than zeros.
func pickFilled(dir string, random *rand.Rand) (name string, data []byte, _ error) {
	names, err := files(dir)
	for err == nil && len(names) > 0 {
		name = pick(names, random)
		if data, err = os.ReadFile(filepath.Join(dir, name)); len(trimZeros(data)) > 0 {
			return name, data, err
		}
		names = slices.DeleteFunc(names, func(other string) bool { return other == name })
	}
	return "", nil, errors.Join(err, fmt.Errorf("found no data in %s", dir))
}

func trimZeros(data []byte) []byte { return bytes.TrimRight(data, "\x00") }

func change(path string, do func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(do(file), file.Sync(), file.Close())
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
