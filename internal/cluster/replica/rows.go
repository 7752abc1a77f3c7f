package replica

// From level 2, a snapshot's file has what its machine keeps in memory, and then the rows that have changed since the last.
// Finishing that file is the commit point. Only then do the rows go to the store, and only then is the log
// cut. A start that finds the store behind has it take them again. A peer or a backup gets all rows instead.

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/storage"
	"github.com/decree/decree/internal/wire"
)

const rowsDir = "store"

func isRows(chunk *wire.Chunk) bool { return chunk.GetRows() != nil }

// Rows returns the store for a replica's machine.
func (d *Disk) Rows(group string) *storage.Store { return d.store(group).rows }

// openRows returns a store that is not ahead of the replica's snapshot. Applying the log to such a one would do things twice.
func (c DiskConfig) openRows(h home, snapshot uint64, readOnly bool) (*storage.Store, error) {
	rows, err := storage.Open(storage.Config{Dir: filepath.Join(h.dir, rowsDir), Owner: h.owner, Cache: c.cache, ReadOnly: readOnly,
		Logger: c.Logger.With("group", filepath.Base(h.dir)), Fail: func(err error) { c.Fail(unlessEnvironment(err)) }})
	if err != nil {
		return nil, unlessEnvironment(err)
	}
	if err := rows.Fits(snapshot, nil); err != nil {
		return nil, damage{errors.Join(err, rows.Close())}
	}
	return rows, nil
}

// restore gives a snapshot's rows to the store, and the rest to the machine. The machine's readers wait for both.
func (a *applier) restore(source io.Reader) error {
	reader, rowsErr := chunkReader{source: bufio.NewReader(source)}, error(nil)
	err := a.machine.Restore(func(yield func(*wire.Chunk) bool) {
		taken := true
		first, rows, stop := fsm.SplitAt(reader.chunks, func(chunk *wire.Chunk) bool { return a.rows != nil && isRows(chunk) }, func(chunk *wire.Chunk) bool {
			taken = yield(chunk) && chunk != nil
			return taken
		})
		defer stop()
		if taken && a.rows != nil {
			rowsErr, a.installed = a.rows.Absorb(a.latest().index(), rows), first != nil && first.GetRows().GetSince() == 0
		}
	})
	if rowsErr != nil && reader.err == nil {
		return unlessEnvironment(rowsErr)
	}
	if err = cmp.Or(reader.err, err); err != nil {
		return damage{err}
	}
	return nil
}

// Image is a replica's whole state at one moment.
type Image struct {
	Chunks iter.Seq[*wire.Chunk]
	pinned *storage.Pinned
}

// imageOf takes a store that may be nil.
func imageOf(machine Machine, rows *storage.Store) Image {
	for {
		pinned := rows.Pin()
		chunks := machine.Snapshot()
		if rows == nil || rows.Index() == pinned.Index() {
			return Image{pinned.Whole(chunks, 0), pinned}
		}
		pinned.Release() // the changes may be those to later rows
	}
}

// WriteTo writes it as a snapshot.
func (i Image) WriteTo(w io.Writer) (int64, error) {
	size, err := WriteSnapshot(w, i.Chunks)
	return size, cmp.Or(err, i.pinned.Err())
}

// Discard frees the disk that it holds. It must be called once.
func (i Image) Discard() { i.pinned.Release() }

// whole passes send the latest snapshot as a peer needs it. The library has opened it, and checked it.
func (g *Group) whole(to Member, request *raft.InstallSnapshotRequest, state io.Reader, send func(int64, io.Reader) error) error {
	s, index, size := g.store, request.LastLogIndex, request.Size
	pinned := s.rows.Pin()
	if pinned == nil {
		return send(size, state)
	}
	defer pinned.Release()
	// The library tries a follower that is down every few seconds, and each try would read all rows.
	if _, accepted := g.heartbeat(to, request.Term); !accepted {
		return errors.New("the follower does not answer")
	}
	latest := s.snapshots.latest.Load()
	file, err := os.Open(filepath.Join(latest.dir, stateFile))
	if err != nil {
		return err
	}
	defer file.Close()
	if latest.Index != index {
		return errReplaced
	}
	write := func(w io.Writer) (int64, error) {
		reader := chunkReader{source: bufio.NewReader(io.NewSectionReader(file, 0, size))}
		written, err := Image{func(yield func(*wire.Chunk) bool) {
			pinned.Whole(reader.chunks, index)(func(chunk *wire.Chunk) bool { return g.life.Err() == nil && yield(chunk) })
		}, pinned}.WriteTo(w)
		return written, cmp.Or(g.life.Err(), reader.err, err)
	}
	// The library wants the size first. This pass also finds any damage before a byte is sent.
	total, err := write(io.Discard)
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, err := write(writer)
		writer.CloseWithError(err)
	}()
	err = send(total, reader)
	reader.CloseWithError(err)
	<-written
	return err
}

// verifyRows is for a node that is stopped.
func (c *contents) verifyRows() error {
	if c.snapshot != nil && c.rows.Index() != c.snapshot.Index {
		state, err := os.Open(filepath.Join(c.snapshot.dir, stateFile))
		if err != nil {
			return c.snapshot.damaged(err)
		}
		defer state.Close()
		reader := chunkReader{source: bufio.NewReader(state)}
		first, _, stop := fsm.SplitAt(reader.chunks, isRows, func(*wire.Chunk) bool { return true })
		defer stop()
		if err := cmp.Or(reader.err, c.rows.Fits(c.snapshot.Index, first.GetRows())); err != nil {
			return damage{err}
		}
	}
	if err := c.rows.Scrub(storage.Scrubber{Open: openUncached, Pace: func(int) error { return nil }}); err != nil {
		return unlessEnvironment(err)
	}
	return nil
}
