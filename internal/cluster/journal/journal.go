// Package journal makes the records of many writers durable with one sync.
//
// A record stays only until a checkpoint has saved it elsewhere. Two files take
// turns, and are overwritten in place, so that a sync moves no file metadata.
//
// Invariants:
//   - After Sync, a record is in a file or a checkpoint has saved it.
//   - A frame is written only once the one before it is synced. So a crash can
//     tear only the last, and a bad frame before a good one is damage.
//   - After a failed write or sync nothing more succeeds: what the disk holds is unknown.
package journal

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/internal/observe/metrics"
)

const (
	// checkpointBytes leaves room in a file for what arrives while a checkpoint starts.
	checkpointBytes = fileBytes * 3 / 4
	// stallBytes makes writers wait for a checkpoint that has fallen behind, which bounds what is unsaved.
	stallBytes = 8 * fileBytes
)

// Position counts records.
type Position = uint64

// Journal is safe for concurrent use.
type Journal struct {
	at     Files
	opened [2]fs.FileInfo
	note   func(Mark) error
	due    chan struct{}
	synced atomic.Uint64
	used   atomic.Int64 // of the current file

	mu       sync.Mutex
	appended Position
	frame    []byte        // the records that are not written yet, behind room for a header
	writing  chan struct{} // closed when the write under way ends; nil if there is none
	err      error

	// These belong to whoever set writing.
	current, other *file
	spare          []byte

	checkpointing chan struct{} // a lock; a mutex would stop a simulation's clock
}

// Create makes an empty journal in a directory, whose names the caller has to sync.
func Create(at Files) error { return errors.Join(createFile(at, 0), createFile(at, 1)) }

// Read returns the records that a journal holds, in no order.
func Read(at Files, synced Mark) ([][]byte, error) {
	first, firstErr := readFile(at, 0, synced)
	second, secondErr := readFile(at, 1, synced)
	return append(first, second...), cmp.Or(firstErr, secondErr)
}

// Open empties a journal, whose records the caller has read and saved. note is given a Mark after each sync, before anyone learns of that.
func Open(at Files, open OpenFunc, note func(Mark) error) (_ *Journal, err error) {
	j := &Journal{note: note, at: at, current: &file{owner: at.Owner}, other: &file{owner: at.Owner},
		due: make(chan struct{}, 1), frame: make([]byte, headerBytes), checkpointing: make(chan struct{}, 1)}
	if j.current.File, err = open(at.path(0)); err != nil {
		return nil, err
	}
	if j.other.File, err = open(at.path(1)); err != nil {
		return nil, errors.Join(err, j.current.Close())
	}
	for number := range j.opened {
		if j.opened[number], err = os.Stat(at.path(number)); err != nil {
			return nil, errors.Join(err, j.Close())
		}
	}
	if err := errors.Join(j.current.empty(), j.other.empty()); err != nil {
		return nil, errors.Join(err, j.Close())
	}
	return j, nil
}

// CheckNames fails if the files that are open are no longer the ones that a start would find.
func (j *Journal) CheckNames() error {
	for number, opened := range j.opened {
		if err := CheckName(j.at.path(number), opened); err != nil {
			return fmt.Errorf("the journal %s is damaged: %w", j.at.path(number), err)
		}
	}
	return nil
}

// CheckName fails unless a path still leads to a file.
func CheckName(path string, file fs.FileInfo) error {
	named, err := os.Stat(path)
	if err == nil && !os.SameFile(named, file) {
		return errors.New("another file has taken its place")
	}
	return err
}

// Close closes the files, which nobody may be using.
func (j *Journal) Close() error { return errors.Join(j.current.Close(), j.other.Close()) }

// Due signals that it is time for a checkpoint.
func (j *Journal) Due() <-chan struct{} { return j.due }

// Append adds the record that its parts make, and does not wait for the disk.
func (j *Journal) Append(head, body []byte) Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.frame = binary.AppendUvarint(j.frame, uint64(len(head)+len(body)))
	j.frame = append(append(j.frame, head...), body...)
	j.appended++
	return j.appended
}

// End is the position of the last record.
func (j *Journal) End() Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.appended
}

// Synced reports whether the records up to a position are durable.
func (j *Journal) Synced(position Position) bool { return j.synced.Load() >= position }

// Sync returns once the records up to a position are durable. Those who arrive during one write share the next.
func (j *Journal) Sync(position Position) error {
	if j.Synced(position) {
		return nil
	}
	if j.used.Load() > stallBytes {
		j.checkpointing <- struct{}{}
		<-j.checkpointing
	}
	return j.write(func() bool { return !j.Synced(position) }, false)
}

// write waits for its turn, and writes all that was appended, if that is still needed.
func (j *Journal) write(needed func() bool, thenSwitch bool) error {
	j.mu.Lock()
	for j.writing != nil && needed() {
		turn := j.writing
		j.mu.Unlock()
		<-turn
		j.mu.Lock()
	}
	if !needed() {
		j.mu.Unlock()
		return nil
	}
	if j.err != nil {
		defer j.mu.Unlock()
		return j.err
	}
	frame, through, turn := j.frame, j.appended, make(chan struct{})
	j.spare = append(j.spare[:0], make([]byte, headerBytes)...)
	j.frame, j.writing = j.spare, turn
	j.mu.Unlock()

	err := faults.DiskError()
	if err == nil && len(frame) > headerBytes {
		start := time.Now()
		if err = j.current.write(frame); err == nil {
			err = j.note(Mark{binary.BigEndian.Uint64(j.current.salt[:]), uint64(j.current.end)})
		}
		metrics.Sync.Since(start)
	}
	if j.spare = frame; cap(frame) > fileBytes {
		j.spare = nil
	}
	if err == nil && thenSwitch {
		j.current, j.other = j.other, j.current
	}
	j.used.Store(j.current.end)
	if j.current.end >= checkpointBytes {
		select {
		case j.due <- struct{}{}:
		default:
		}
	}

	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil {
		j.synced.Store(through)
	} else {
		j.err = err
	}
	j.writing = nil
	close(turn)
	return err
}

// Checkpoint drops the records appended so far, once save has made them durable
// elsewhere. Then it calls after, unless that is nil, before another can begin.
func (j *Journal) Checkpoint(save, after func() error) error {
	j.checkpointing <- struct{}{}
	defer func() { <-j.checkpointing }()
	err := j.write(func() bool { return true }, true)
	for _, step := range []func() error{save, func() error { return j.other.empty() }, after} {
		if err == nil && step != nil {
			err = step()
		}
	}
	select {
	case <-j.due: // it was for the old file, or comes again
	default:
	}
	if err != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.err = err
	}
	return err
}
