package raftsim

import (
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/decree/decree/internal/cluster/journal"
)

const (
	sectorBytes = 512
	// stalled is a sync's duration on a disk that has stopped.
	stalled = 24 * time.Hour
)

var errNoPower = errors.New("the simulated disk has no power")

// loss says what a crash does to the sectors that are not synced.
type loss string

const (
	loseNothing loss = "is killed"
	loseSome    loss = "loses power, and some unsynced sectors"
	loseAll     loss = "loses power, and all unsynced sectors"
)

// drive is the disk under the journal, for one run of a node. Its files are
// real and stand for the page cache; it remembers what a sector held before.
type drive struct {
	mu      sync.Mutex
	dice    dice
	files   []*driveFile
	slowest time.Duration // of a sync
	changed chan struct{} // closed and replaced when the syncs under way have to look again
	fuse    int           // if positive, the power goes during that sync from now
	off     bool
}

type driveFile struct {
	drive *drive
	file  *os.File
	// earlier has, by offset, each sector's contents before each write since the last sync.
	earlier map[int64][][]byte
}

func newDrive(d dice, slowest time.Duration) *drive {
	return &drive{dice: d, slowest: slowest, changed: make(chan struct{})}
}

func (d *drive) open(path string) (journal.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	f := &driveFile{d, file, map[int64][][]byte{}}
	d.files = append(d.files, f)
	return f, nil
}

// pace sets how long a sync may take, also for those under way.
func (d *drive) pace(slowest time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.slowest = slowest
	close(d.changed)
	d.changed = make(chan struct{})
}

func (d *drive) slowerThan(usual time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.slowest > usual
}

func (d *drive) owns(path string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.files, func(f *driveFile) bool { return f.file.Name() == path })
}

// unsynced counts the sectors of the file that has most at stake.
func (d *drive) unsynced() (sectors int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.files {
		sectors = max(sectors, len(f.earlier))
	}
	return sectors
}

// cut fails every write from now on, and takes each unsynced sector back to any of its versions.
func (d *drive) cut(how loss, told *story) (err error) {
	defer d.pace(0)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.off = true
	for _, f := range d.files {
		err = errors.Join(err, f.lose(how, told))
	}
	return err
}

func (f *driveFile) lose(how loss, told *story) error {
	// Its own, since a start that fails closes the journal's.
	file, err := os.OpenFile(f.file.Name(), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	lost := 0
	for _, offset := range slices.Sorted(maps.Keys(f.earlier)) {
		versions := f.earlier[offset]
		kept := map[loss]int{loseNothing: len(versions), loseSome: f.drive.dice.IntN(len(versions) + 1)}[how]
		if kept < len(versions) && err == nil {
			lost++
			told.count(sectorLost)
			_, err = file.WriteAt(versions[kept], offset)
		}
	}
	if lost > 0 && lost < len(f.earlier) {
		told.count(torn)
	}
	return errors.Join(err, file.Close())
}

func (f *driveFile) WriteAt(data []byte, offset int64) (int, error) {
	f.drive.mu.Lock()
	defer f.drive.mu.Unlock()
	if f.drive.off {
		return 0, errNoPower
	}
	start, end := offset/sectorBytes*sectorBytes, (offset+int64(len(data))+sectorBytes-1)/sectorBytes*sectorBytes
	before := make([]byte, end-start)
	if _, err := f.file.ReadAt(before, start); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	for sector := range slices.Chunk(before, sectorBytes) {
		f.earlier[start] = append(f.earlier[start], sector)
		start += sectorBytes
	}
	return f.file.WriteAt(data, offset)
}

// Sync relies on the journal not to write to the file meanwhile.
func (f *driveFile) Sync() error {
	d := f.drive
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fuse--; d.fuse == 0 {
		d.off = true
	}
	for done := false; !done && !d.off && d.slowest > 0; {
		timer, changed := time.NewTimer(d.dice.between(d.slowest/4, d.slowest)), d.changed
		d.mu.Unlock()
		select {
		case <-timer.C:
			done = true
		case <-changed:
			timer.Stop()
		}
		d.mu.Lock()
	}
	if d.off {
		return errNoPower
	}
	clear(f.earlier)
	return nil
}

func (f *driveFile) Truncate(size int64) error {
	f.drive.mu.Lock()
	defer f.drive.mu.Unlock()
	if f.drive.off {
		return errNoPower
	}
	return f.file.Truncate(size)
}

func (f *driveFile) Close() error { return f.file.Close() }
