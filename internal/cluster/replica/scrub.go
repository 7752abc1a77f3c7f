package replica

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/storage"
)

// A scrub reads 16 MiB a second, which leaves the disk to the commits.
const (
	scrubBytes = 1 << 20
	scrubPause = time.Second / 16
)

// Scrub slowly reads all that a running replica has stored, so that damage is found while its peers are still sound.
func (g *Group) Scrub(ctx context.Context) error {
	s, pacer := g.store, &pacer{ctx: ctx}
	_, err := inspection{readOnly: true}.hardState(s.log)
	if err := cmp.Or(err, s.log.checkName()); err != nil {
		return err
	}
	last, _ := s.LastIndex()
	for index, _ := s.FirstIndex(); index <= last; index++ {
		size, err := s.scrubEntry(index)
		if err == nil {
			err = pacer.read(size + os.Getpagesize())
		}
		if err != nil {
			return err
		}
	}
	if err := s.rows.Scrub(storage.Scrubber{Open: openUncached, Pace: pacer.read}); err != nil {
		return cmp.Or(ctx.Err(), unlessEnvironment(err))
	}
	s.snapshots.mu.Lock()
	snapshot, state, err := openSnapshot(s.log.home)
	if expected := s.snapshots.latest.Load(); err == nil && snapshot.index() < expected.index() {
		err = expected.damaged(errors.New("it is missing"))
	}
	s.snapshots.mu.Unlock()
	if state == nil {
		return err
	}
	defer state.Close()
	if err == nil {
		err = snapshot.checkState(io.TeeReader(state, pacer))
	}
	return cmp.Or(ctx.Err(), err)
}

// scrubEntry reads an entry from bbolt, if that is where it belongs by now.
func (s *store) scrubEntry(index uint64) (size int, _ error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var entry raft.Log
	if s.last == 0 || index < s.first || index > s.last-uint64(len(s.unsaved)) {
		return 0, nil
	}
	err := s.log.entry(index, &entry)
	return len(entry.Data), err
}

// openSnapshot returns no state if there is no snapshot. With errUnsealed it returns both all the same.
func openSnapshot(replica home) (*storedSnapshot, *os.File, error) {
	snapshot, err := latestSnapshot(replica)
	if snapshot == nil {
		return nil, nil, err
	}
	state, openErr := openUncached(filepath.Join(snapshot.dir, stateFile))
	if openErr != nil {
		return nil, nil, snapshot.damaged(openErr)
	}
	return snapshot, state, err
}

// ReadUncached is os.ReadFile from the disk itself, where the system allows that.
func ReadUncached(path string) ([]byte, error) {
	file, err := openUncached(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

type pacer struct {
	ctx   context.Context
	bytes int
}

func (p *pacer) read(bytes int) error {
	for p.bytes += bytes; p.bytes >= scrubBytes; p.bytes -= scrubBytes {
		pace.Pause(p.ctx, scrubPause)
	}
	return p.ctx.Err()
}

func (p *pacer) Write(data []byte) (int, error) { return len(data), p.read(len(data)) }
