package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/roster"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/wire"
)

// PieceBytes is the most that a piece holds.
//
// A file is its first line, then pieces that each stand behind their length, then
// the SHA-256 of all that. The first piece is the header. Each group's snapshot
// follows as a run of pieces that an empty one ends.
const PieceBytes = 1 << 20

// firstLine gives the format, which is the cluster's feature level.
func firstLine(level uint32) string { return fmt.Sprintf("%s%d\n", wire.BackupMagic, level) }

var firstLineBytes = int64(len(firstLine(fsm.Features)))

// Groups names a backup's groups, in the file's order.
func Groups(clusterConfig *wire.ClusterConfig) []string {
	groups := []string{route.Coordinator}
	for _, group := range roster.Placements(clusterConfig.GetPlan())[1:] {
		groups = append(groups, group.GetGroup())
	}
	return groups
}

type writer struct {
	send func(*api.BackupPiece) error
	sum  hash.Hash
}

func newWriter(send func(*api.BackupPiece) error) *writer { return &writer{send, sha256.New()} }

func (w *writer) write(group string, data []byte) error {
	w.sum.Write(data)
	return w.send(&api.BackupPiece{Group: group, Data: data})
}

func (w *writer) begin(level uint32, header *wire.BackupHeader) error {
	data, err := proto.Marshal(header)
	if err != nil {
		return err
	}
	return w.write("", framed([]byte(firstLine(level)), data))
}

func (w *writer) piece(group string, data []byte) error { return w.write(group, framed(nil, data)) }

func (w *writer) end() error { return w.send(&api.BackupPiece{Checksum: w.sum.Sum(nil)}) }

func framed(before, data []byte) []byte {
	return append(binary.AppendUvarint(before, uint64(len(data))), data...)
}

// File is a backup whose checksum matches.
type File struct {
	*wire.BackupHeader
	// Checksum is in hexadecimal.
	Checksum string
	// Level is its format.
	Level  uint32
	file   *os.File
	groups map[string]int64 // where each begins
}

// Open reads a backup through.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{BackupHeader: &wire.BackupHeader{}, file: file, groups: map[string]int64{}}
	if err = f.verify(); err == nil {
		err = f.index()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

func (f *File) verify() error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	first, err := io.ReadAll(io.LimitReader(f.file, firstLineBytes))
	switch {
	case err != nil:
		return err
	case !strings.HasPrefix(string(first), wire.BackupMagic):
		return errors.New("it is not a backup of Decree; if it was compressed, unpack it first")
	case string(first) != firstLine(fsm.Level1) && string(first) != firstLine(fsm.Level2):
		return errors.New("it has a newer format than this version of Decree reads; run a newer one")
	}
	if f.Level = fsm.Level2; string(first) == firstLine(fsm.Level1) {
		f.Level = fsm.Level1
	}
	sum, stored, body := sha256.New(), make([]byte, sha256.Size), max(0, info.Size()-sha256.Size)
	if _, err := io.Copy(sum, io.NewSectionReader(f.file, 0, body)); err != nil {
		return err
	}
	if _, err := f.file.ReadAt(stored, body); err != nil || !bytes.Equal(stored, sum.Sum(nil)) {
		return errors.New("it is cut short or damaged, since its checksum does not match; use another copy, or an earlier backup")
	}
	f.Checksum = hex.EncodeToString(stored)
	return nil
}

func (f *File) index() error {
	pieces := f.at(firstLineBytes)
	header, err := pieces.next()
	if err := errors.Join(err, proto.Unmarshal(header, f.BackupHeader)); err != nil {
		return fmt.Errorf("its header: %w", err)
	}
	for _, group := range Groups(f.GetClusterConfig()) {
		f.groups[group] = pieces.offset
		for piece, err := pieces.next(); len(piece) > 0 || err != nil; piece, err = pieces.next() {
			if err != nil {
				return fmt.Errorf("%s: %w", group, err)
			}
		}
	}
	return nil
}

// WriteSnapshot copies a group's snapshot.
func (f *File) WriteSnapshot(group string, to io.Writer) error {
	for pieces := f.at(f.groups[group]); ; {
		piece, err := pieces.next()
		if len(piece) == 0 || err != nil {
			return err
		}
		if _, err := to.Write(piece); err != nil {
			return err
		}
	}
}

type pieces struct {
	source *bufio.Reader
	offset int64
}

func (f *File) at(offset int64) *pieces {
	const toTheEnd = 1 << 62
	return &pieces{bufio.NewReader(io.NewSectionReader(f.file, offset, toTheEnd)), offset}
}

func (p *pieces) next() ([]byte, error) {
	size, err := binary.ReadUvarint(p.source)
	if err != nil || size > PieceBytes {
		return nil, errors.Join(errors.New("a piece's length cannot be read"), err)
	}
	piece := make([]byte, size)
	_, err = io.ReadFull(p.source, piece)
	p.offset += int64(len(binary.AppendUvarint(nil, size))) + int64(size)
	return piece, err
}
