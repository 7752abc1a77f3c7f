package replica

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// maxChunkBytes is far above the largest chunk: one branch of the largest request.
const maxChunkBytes = 64 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// EncodeCommand encodes commands so that several such, joined, make an entry.
func EncodeCommand(commands ...*wire.Command) ([]byte, error) {
	return proto.Marshal(&wire.Entry{Commands: commands})
}

// SealEntry ends joined commands with their checksum, which goes with them from the leader to every state machine.
func SealEntry(commands []byte) []byte {
	return binary.BigEndian.AppendUint32(commands, crc32.Checksum(commands, castagnoli))
}

// intact reports whether data ends with the checksum of a sealed entry.
func intact(data []byte) bool {
	end := len(data) - crc32.Size
	return end >= 0 && crc32.Checksum(data[:end], castagnoli) == binary.BigEndian.Uint32(data[end:])
}

// DecodeEntry returns the commands of a sealed entry.
func DecodeEntry(data []byte) ([]*wire.Command, error) {
	if !intact(data) {
		return nil, errors.New("the entry is damaged: its checksum does not match")
	}
	var entry wire.Entry
	err := decodeStrictly(data[:len(data)-crc32.Size], &entry)
	return entry.GetCommands(), err
}

// decodeStrictly refuses a field that this build does not know, at any depth:
// dropping one makes the message shorter than its encoding.
func decodeStrictly(data []byte, message proto.Message) error {
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, message); err != nil {
		return fmt.Errorf("the data is %w: %w", fsm.ErrUnreadable, err)
	}
	if proto.Size(message) != len(data) {
		return fmt.Errorf("a field is %w", fsm.ErrUnreadable)
	}
	return nil
}

// WriteSnapshot writes chunks, each behind its length, and counts the bytes.
func WriteSnapshot(w io.Writer, chunks iter.Seq[*wire.Chunk]) (int64, error) {
	var total int64
	for chunk := range chunks {
		n, err := protodelim.MarshalTo(w, chunk)
		if n > maxChunkBytes {
			err = fmt.Errorf("a chunk has %d bytes, and could not be read again", n)
		}
		if total += int64(n); err != nil {
			return total, err
		}
	}
	return total, nil
}

// ReadSnapshot restores a machine from what WriteSnapshot wrote.
func ReadSnapshot(r io.Reader, machine Machine) error {
	reader := chunkReader{source: bufio.NewReader(r)}
	err := machine.Restore(reader.chunks)
	return cmp.Or(reader.err, err)
}

type chunkReader struct {
	source *bufio.Reader
	err    error
}

// chunks ends with a nil if it fails, so that nobody takes a part for the whole.
func (r *chunkReader) chunks(yield func(*wire.Chunk) bool) {
	for {
		var chunk *wire.Chunk
		if chunk, r.err = readChunk(r.source); chunk == nil && r.err == nil || !yield(chunk) || r.err != nil {
			return
		}
	}
}

// readChunk returns nil at the end.
func readChunk(source *bufio.Reader) (*wire.Chunk, error) {
	size, err := binary.ReadUvarint(source)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil || size > maxChunkBytes {
		return nil, errors.Join(fmt.Errorf("a chunk's length is %w", fsm.ErrUnreadable), err)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(source, data); err != nil {
		return nil, fmt.Errorf("the snapshot is cut short: %w", err)
	}
	var chunk wire.Chunk
	if err := decodeStrictly(data, &chunk); err != nil {
		return nil, err
	}
	return &chunk, nil
}
