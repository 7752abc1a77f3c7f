package journal

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// A file is a run of frames, the first of them empty:
//
//	salt (8 bytes)  length (4)  CRC-32C of the rest (4)  records, each behind its length
//
// The salt is drawn anew when a file is emptied, and so tells its frames from
// what is left of older ones. Its last two bytes are a checksum of the others and the journal's owner.
const (
	saltBytes   = 8
	headerBytes = saltBytes + 4 + 4
	fileBytes   = 4 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Mark is how far a file has been synced. Kept outside the journal, it tells damage to the last frames from a torn write.
type Mark struct{ Salt, End uint64 }

// File is how a journal writes to one of its files. A simulation brings its own.
type File interface {
	io.WriterAt
	io.Closer
	Sync() error
	Truncate(size int64) error
}

// OpenFunc opens a file for writing.
type OpenFunc func(path string) (File, error)

// osFile syncs as little as makes its contents durable.
type osFile struct{ *os.File }

// OpenFile is the OpenFunc of a real disk.
func OpenFile(path string) (File, error) {
	opened, err := os.OpenFile(path, os.O_RDWR, 0)
	return osFile{opened}, err
}

// Files says where a journal is, and whose.
type Files struct {
	Dir, Owner string
	// Unsealed lets pass the files of the first release, whose salts name no owner.
	Unsealed bool
}

type file struct {
	File
	owner string
	salt  [saltBytes]byte
	end   int64
}

func (at Files) path(number int) string {
	return filepath.Join(at.Dir, fmt.Sprint("journal-", number))
}

// signed returns a salt with the checksum that ties it to an owner.
func signed(salt []byte, owner string) [saltBytes]byte {
	random := slices.Clone(salt[:saltBytes-2])
	return [saltBytes]byte(binary.BigEndian.AppendUint16(random, uint16(crc32.Checksum(slices.Concat(random, []byte(owner)), castagnoli))))
}

func createFile(at Files, number int) error {
	created, err := os.OpenFile(at.path(number), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	f := &file{File: created, owner: at.Owner}
	// After one large write, Linux caches the file in large pieces, and walks a whole piece at every write and sync.
	for page := range slices.Chunk(make([]byte, fileBytes), os.Getpagesize()) {
		if err == nil {
			_, err = created.Write(page)
		}
	}
	return errors.Join(err, f.empty(), f.Close())
}

func readFile(at Files, number int, synced Mark) (records [][]byte, _ error) {
	path := at.path(number)
	data, err := os.ReadFile(path)
	if err == nil {
		records, err = parse(data, synced)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err == nil && !at.Unsealed && signed(data, at.Owner) != [saltBytes]byte(data) {
		err = errors.New("it belongs to another data directory")
	}
	if err != nil {
		return nil, fmt.Errorf("the journal %s is damaged: %w", path, err)
	}
	return records, nil
}

func checksum(frame []byte) uint32 {
	return crc32.Update(crc32.Checksum(frame[:headerBytes-4], castagnoli), castagnoli, frame[headerBytes:])
}

// frameAt returns the sound frame with which data begins, or nil.
func frameAt(data, salt []byte) []byte {
	if len(data) < headerBytes || !bytes.HasPrefix(data, salt) {
		return nil
	}
	end := headerBytes + int(binary.BigEndian.Uint32(data[saltBytes:]))
	if end > len(data) || checksum(data[:end]) != binary.BigEndian.Uint32(data[headerBytes-4:]) {
		return nil
	}
	return data[:end]
}

func parse(data []byte, synced Mark) (records [][]byte, _ error) {
	if len(data) < fileBytes || frameAt(data, nil) == nil {
		return nil, errors.New("it is cut short, or its first checksum does not match")
	}
	salt, size := data[:saltBytes], len(data)
	for frame := frameAt(data, salt); frame != nil; frame = frameAt(data, salt) {
		for rest := frame[headerBytes:]; len(rest) > 0; {
			length, n := binary.Uvarint(rest)
			if n <= 0 || length > uint64(len(rest)-n) {
				return nil, errors.New("a record passes the end of its frame")
			}
			records, rest = append(records, rest[n:][:length]), rest[n:][length:]
		}
		data = data[len(frame):]
	}
	if binary.BigEndian.Uint64(salt) == synced.Salt && uint64(size-len(data)) < synced.End {
		return nil, errors.New("the checksum of a write that was synced does not match")
	}
	for next := bytes.Index(data, salt); next >= 0; next = bytes.Index(data, salt) {
		if frameAt(data[next:], salt) != nil {
			return nil, errors.New("a checksum does not match")
		}
		data = data[next+1:]
	}
	return records, nil
}

// write fills in a frame's header, and makes it durable.
func (f *file) write(frame []byte) error {
	copy(frame, f.salt[:])
	binary.BigEndian.PutUint32(frame[saltBytes:], uint32(len(frame)-headerBytes))
	binary.BigEndian.PutUint32(frame[headerBytes-4:], checksum(frame))
	if _, err := f.WriteAt(frame, f.end); err != nil {
		return err
	}
	f.end += int64(len(frame))
	return f.Sync()
}

// empty takes one write within a sector, which a crash does not tear.
func (f *file) empty() error {
	grown := f.end > 2*fileBytes
	_, _ = rand.Read(f.salt[:]) // documented never to fail
	f.salt, f.end = signed(f.salt[:], f.owner), 0
	if err := f.write(make([]byte, headerBytes)); err != nil || !grown {
		return err
	}
	return f.Truncate(fileBytes)
}
