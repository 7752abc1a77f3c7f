// Package witness keeps a node's record of how far it has seen replicas get, its own among them.
// A replica that starts behind such a record has lost votes or entries, which no checksum shows.
//
// Invariants:
//   - A record is made only of what its replica has synced, so it is never ahead of a sound disk.
//   - A record is in the kernel before the node acts on what it saw, and so outlives the process.
//     It is synced later: a loss of power, or damage, costs knowledge and never makes a record false.
package witness

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

// The file is a run of slots, each overwritten in place and within one sector:
//
//	CRC-32C of the rest (4 bytes)  length (1)  a wire.Witness  zeros
const (
	fileName    = "witnesses"
	slotBytes   = 256
	headerBytes = crc32.Size + 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Behind reports whether a replica at one point has less than it had at another.
// Within a term a replica keeps its vote, and the entries that it has vouched for.
func Behind(now, seen *wire.Progress) bool {
	if now.GetTerm() != seen.GetTerm() {
		return now.GetTerm() < seen.GetTerm()
	}
	return seen.GetVoted() && !now.GetVoted() || now.GetIndex() < seen.GetIndex()
}

// Read returns the records in a directory, by slot. One that is damaged or was never written is nil.
func Read(dir string) ([]*wire.Witness, error) {
	data, err := os.ReadFile(filepath.Join(dir, fileName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var records []*wire.Witness
	for slot := range slices.Chunk(data[:len(data)/slotBytes*slotBytes], slotBytes) {
		record := &wire.Witness{}
		if binary.BigEndian.Uint32(slot) != crc32.Checksum(slot[crc32.Size:], castagnoli) ||
			proto.Unmarshal(slot[headerBytes:][:min(int(slot[crc32.Size]), slotBytes-headerBytes)], record) != nil {
			record = nil
		}
		records = append(records, record)
	}
	return records, err
}

// File is safe for concurrent use. It has one record for each group and node.
type File struct {
	file *os.File

	mu      sync.Mutex
	records []*wire.Witness // each is replaced, never changed
	slots   map[subject]int
	dirty   bool
	buffer  [slotBytes]byte
}

type subject struct{ group, node string }

// Open opens the records in a directory, or starts them.
func Open(dir string) (*File, error) {
	records, err := Read(dir)
	if err != nil {
		return nil, err
	}
	f := &File{records: records, slots: map[subject]int{}}
	for slot, record := range records {
		if record != nil {
			f.slots[subject{record.GetGroup(), record.GetNode()}] = slot
		}
	}
	f.file, err = os.OpenFile(filepath.Join(dir, fileName), os.O_WRONLY|os.O_CREATE, 0o600)
	return f, err
}

// Of returns the record of a node's replica of a group, or nil.
func (f *File) Of(group, node string) *wire.Witness {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.of(group, node)
}

func (f *File) of(group, node string) *wire.Witness {
	if slot, found := f.slots[subject{group, node}]; found {
		return f.records[slot]
	}
	return nil
}

// See records a replica's progress, unless the record is as far already or is of a later replica.
func (f *File) See(seen *wire.Witness) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	known := f.of(seen.GetGroup(), seen.GetNode())
	if age := cmp.Compare(seen.GetSince(), known.GetSince()); age < 0 || age == 0 && known != nil && !Behind(known.GetProgress(), seen.GetProgress()) {
		return nil
	}
	return f.write(seen)
}

// Set records a replica's progress, even if that takes the record back.
func (f *File) Set(seen *wire.Witness) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.write(seen)
}

func (f *File) write(seen *wire.Witness) error {
	clear(f.buffer[:])
	filled, err := proto.MarshalOptions{}.MarshalAppend(f.buffer[:headerBytes], seen)
	if err != nil || len(filled) > slotBytes {
		return errors.Join(err, fmt.Errorf("the record of %s on %s does not fit its slot", seen.GetGroup(), seen.GetNode()))
	}
	f.buffer[crc32.Size] = byte(len(filled) - headerBytes)
	binary.BigEndian.PutUint32(f.buffer[:], crc32.Checksum(f.buffer[crc32.Size:], castagnoli))
	key := subject{seen.GetGroup(), seen.GetNode()}
	slot, found := f.slots[key]
	if !found {
		if slot = slices.Index(f.records, nil); slot < 0 {
			slot, f.records = len(f.records), append(f.records, nil)
		}
		f.slots[key] = slot
	}
	f.records[slot], f.dirty = seen, true
	_, err = f.file.WriteAt(f.buffer[:], int64(slot)*slotBytes)
	return err
}

// Dirty reports whether a record has changed since the last Sync began.
func (f *File) Dirty() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dirty
}

// Sync makes the records durable.
func (f *File) Sync() error {
	f.mu.Lock()
	f.dirty = false
	f.mu.Unlock()
	return f.file.Sync()
}

// Close closes the file, and syncs nothing.
func (f *File) Close() error { return f.file.Close() }
