package replica

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"slices"
)

// bbolt's file format, version 2, which is in the machine's byte order.
const (
	pageHeaderBytes = 16 // id (8), flags (2), count (2), overflow (4)
	elementBytes    = 16
	metaBytes       = 56 // before their FNV-1a checksum
	bucketBytes     = 16 // the root page and a sequence; without a root, the bucket's one page follows
	branchPage      = 1
	leafPage        = 2
)

var (
	native     = binary.NativeEndian
	errCutOff  = errors.New("it is cut short")
	errGarbled = errors.New("it is overwritten")
)

// boltTree checks the pages of a log's file before bbolt is given it. bbolt follows them blindly,
// and on a bad one faults, loops or panics, partly on goroutines of its own.
type boltTree struct {
	file      *os.File
	pageBytes uint64
	unvisited []bool // by page
}

type boltMeta struct{ pageBytes, root, pages, version uint64 }

// element is a key of a page, with the page below it or its value.
type element struct {
	key, value []byte
	child      uint64
	isBucket   bool
}

func checkTree(path string) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return errors.New("it is missing or empty") // bbolt would make a new one, and the replica would have forgotten its votes
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	// The first two pages each describe a version of the tree, and both have to be sound.
	// bbolt would go back to the older in silence, and so forget entries or a vote.
	t := boltTree{file: file}
	latest, err := t.meta(0)
	if err != nil {
		return err
	}
	other, err := t.meta(latest.pageBytes)
	if err != nil {
		return err
	}
	if other.version > latest.version {
		latest = other
	}
	if _, err := t.read(latest.pages*latest.pageBytes-1, 1); err != nil {
		return err
	}
	t.pageBytes, t.unvisited = latest.pageBytes, slices.Repeat([]bool{true}, int(latest.pages))
	return t.buckets(latest.root)
}

func (t boltTree) read(offset, size uint64) ([]byte, error) {
	data := make([]byte, size)
	_, err := t.file.ReadAt(data, int64(offset))
	if errors.Is(err, io.EOF) {
		return nil, errCutOff
	}
	return data, err
}

func (t boltTree) meta(offset uint64) (boltMeta, error) {
	data, err := t.read(offset+pageHeaderBytes, metaBytes+8)
	if err != nil {
		return boltMeta{}, err
	}
	hash := fnv.New64a()
	if hash.Write(data[:metaBytes]); hash.Sum64() != native.Uint64(data[metaBytes:]) {
		return boltMeta{}, errors.New("the checksum of its header does not match")
	}
	return boltMeta{uint64(native.Uint32(data[8:])), native.Uint64(data[16:]), native.Uint64(data[40:]), native.Uint64(data[48:])}, nil
}

// buckets wants the two that raft-boltdb keeps. It would make a lost one anew.
func (t boltTree) buckets(root uint64) error {
	var names []string
	err := t.walk(root, nil, nil, func(bucket element) error {
		if names = append(names, string(bucket.key)); !bucket.isBucket || len(bucket.value) < bucketBytes {
			return errGarbled
		}
		plain := func(e element) error {
			if e.isBucket {
				return errGarbled
			}
			return nil
		}
		if root := native.Uint64(bucket.value); root != 0 {
			return t.walk(root, nil, nil, plain)
		}
		return t.visit(bucket.value[bucketBytes:], nil, nil, plain)
	})
	if err == nil && !slices.Equal(names, []string{"conf", "logs"}) {
		return errGarbled
	}
	return err
}

// walk visits the leaves under a page, whose keys start with first and lie below limit, unless those are nil.
func (t boltTree) walk(id uint64, first, limit []byte, leaf func(element) error) error {
	if id < 2 || id >= uint64(len(t.unvisited)) {
		return errGarbled
	}
	header, err := t.read(id*t.pageBytes, pageHeaderBytes)
	if err != nil {
		return err
	}
	end := id + 1 + uint64(native.Uint32(header[12:]))
	if native.Uint64(header) != id || end > uint64(len(t.unvisited)) || slices.Contains(t.unvisited[id:end], false) {
		return fmt.Errorf("%w at page %d", errGarbled, id)
	}
	clear(t.unvisited[id:end])
	page, err := t.read(id*t.pageBytes, (end-id)*t.pageBytes)
	if err != nil {
		return err
	}
	return t.visit(page, first, limit, leaf)
}

func (t boltTree) visit(page, first, limit []byte, leaf func(element) error) error {
	elements, isBranch, sound := parsePage(page)
	if !sound || len(elements) == 0 && (isBranch || first != nil) || first != nil && !bytes.Equal(elements[0].key, first) {
		return errGarbled
	}
	for i, e := range elements {
		next := limit
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		var err error
		switch {
		case next != nil && bytes.Compare(e.key, next) >= 0:
			err = errGarbled
		case isBranch:
			err = t.walk(e.child, e.key, next, leaf)
		default:
			err = leaf(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func parsePage(page []byte) (elements []element, isBranch, sound bool) {
	if len(page) < pageHeaderBytes {
		return nil, false, false
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if isBranch = kind == branchPage; !isBranch && kind != leafPage || pageHeaderBytes+count*elementBytes > len(page) {
		return nil, false, false
	}
	for i := range count {
		at := page[pageHeaderBytes+i*elementBytes:]
		word := func(n int) int { return int(native.Uint32(at[4*n:])) }
		e, flags, offset, keyBytes, valueBytes := element{isBucket: word(0) == 1}, word(0), word(1), word(2), word(3)
		if isBranch {
			e, flags, offset, keyBytes, valueBytes = element{child: native.Uint64(at[8:])}, 0, word(0), word(1), 0
		}
		if flags > 1 || keyBytes == 0 || offset+keyBytes+valueBytes > len(at) {
			return nil, false, false
		}
		e.key, e.value = at[offset:][:keyBytes], at[offset+keyBytes:][:valueBytes]
		elements = append(elements, e)
	}
	return elements, isBranch, true
}
