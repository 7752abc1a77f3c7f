package storage

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

// version is the rows on disk at one index, for as long as somebody holds it. Nil has no rows.
type version struct {
	*tables
	index    uint64
	snapshot *pebble.Snapshot
	holders  atomic.Int32

	seekers [128]seeker
}

// seeker is an iterator that is kept between reads, since making one costs as much as a look-up that misses. So does
// its move to another file, and names come in no order. So each has a narrow range of keys, which one file a level covers.
type seeker struct {
	sync.Mutex
	at *pebble.Iterator
}

// seekerLife bounds how long a seeker keeps tables on disk that a compaction has replaced.
const seekerLife = 2 * time.Second

// seekerFor goes by a key's table and the next twelve bits. For a name, that is 16 slots.
func (v *version) seekerFor(key string) *seeker {
	var start [3]byte
	copy(start[:], key)
	return &v.seekers[(int(start[0])<<6+int(start[1])<<4+int(start[2]>>4))%len(v.seekers)]
}

func (s *seeker) drop() {
	s.Lock()
	defer s.Unlock()
	if s.at != nil {
		_, s.at = s.at.Close(), nil // a read has reported any error
	}
}

func (v *version) at() uint64 {
	if v == nil {
		return 0
	}
	return v.index
}

func (v *version) hold() *version {
	if v != nil {
		v.holders.Add(1)
	}
	return v
}

func (v *version) release() {
	if v == nil || v.holders.Add(-1) > 0 {
		return
	}
	go func() {
		_ = v.use(func() error { // if that is too late, Close does it
			v.lives.Lock()
			delete(v.versions, v)
			v.lives.Unlock()
			return v.close()
		})
	}()
}

func (v *version) close() error {
	for i := range v.seekers {
		v.seekers[i].drop()
	}
	return v.snapshot.Close()
}

func (v *version) get(key string) []byte {
	if v == nil {
		return nil
	}
	value, err := v.read(key)
	v.fail(err)
	return value
}

// read does without Pebble's Get, which takes the row to exist and so skips the filters of the largest level.
func (v *version) read(key string) (value []byte, _ error) {
	options := pebble.IterOptions{UseL6Filters: true}
	seek := func(at *pebble.Iterator) {
		if at.SeekPrefixGE([]byte(key)) {
			value = bytes.Clone(at.Value())
		}
	}
	s := v.seekerFor(key)
	if !s.TryLock() { // its holder may be waiting for the disk
		err := v.iterate(new(options), seek)
		return value, err
	}
	defer s.Unlock()
	err := v.use(func() (err error) {
		if s.at == nil {
			if s.at, err = v.snapshot.NewIter(new(options)); err != nil {
				return err
			}
			time.AfterFunc(seekerLife, func() { _ = v.use(func() error { s.drop(); return nil }) }) // or else Close has
		}
		seek(s.at)
		return s.at.Error()
	})
	return value, err
}

func (v *version) iterate(options *pebble.IterOptions, work func(*pebble.Iterator)) error {
	return v.use(func() error {
		at, err := v.snapshot.NewIter(options)
		if err != nil {
			return err
		}
		work(at)
		return at.Close()
	})
}

func (v *version) ascend(from, to string) rows {
	if v == nil || from >= to {
		return noRows
	}
	return func(yield func(string, []byte) bool) {
		v.fail(v.iterate(&pebble.IterOptions{LowerBound: []byte(max(from, firstKey)), UpperBound: []byte(to)}, func(at *pebble.Iterator) {
			for more := at.First(); more && yield(string(at.Key()), at.Value()); {
				more = at.Next()
			}
		}))
	}
}

// all yields values that the caller may keep. It may take its time too: in between, no file is held open and Close does not wait.
func (v *version) all(yield func(string, []byte) bool) {
	const stretchBytes = 1 << 20
	for from := firstKey; ; {
		var keys []string
		var values [][]byte
		size := int64(0)
		for key, value := range v.ascend(from, lastKey) {
			keys, values = append(keys, key), append(values, bytes.Clone(value))
			if size += rowBytes(key, values[len(values)-1]); size >= stretchBytes {
				break
			}
		}
		for i, key := range keys {
			if !yield(key, values[i]) {
				return
			}
		}
		if size < stretchBytes {
			return
		}
		from = keys[len(keys)-1] + "\x00"
	}
}

// Pinned is the rows that were on disk at one moment. They take room there until Release. Nil has none.
type Pinned struct {
	base  *version
	stale error
}

// Pin returns the rows that are on disk now. The store may be nil.
func (s *Store) Pin() *Pinned {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.base == nil {
		return nil
	}
	return &Pinned{base: s.base.hold()}
}

// Index is the Store's at that moment.
func (p *Pinned) Index() uint64 {
	if p == nil {
		return 0
	}
	return p.base.index
}

// Whole completes a snapshot that has only changes. The pinned rows must be those that it changes, or those of its own
// index, which may be 0 if that is not known. Afterwards Err tells whether it was read to its end.
func (p *Pinned) Whole(snapshot iter.Seq[*wire.Chunk], index uint64) iter.Seq[*wire.Chunk] {
	if p == nil {
		return snapshot
	}
	return func(yield func(*wire.Chunk) bool) {
		first, rest, stop := fsm.SplitAt(snapshot, func(chunk *wire.Chunk) bool { return chunk.GetRows().GetSince() != 0 }, yield)
		defer stop()
		if first == nil {
			return
		}
		if since := first.GetRows().GetSince(); p.base.index != since && p.base.index != index {
			p.stale = fmt.Errorf("the store has moved on to entry %d since its snapshot", p.base.index)
			return
		}
		next, done := iter.Pull2(fsm.RowsOf(rest))
		defer done()
		fsm.RowChunks(present(overlay(next, p.base.all)), 0)(yield)
	}
}

// Err is why the last Whole was cut short, or nil.
func (p *Pinned) Err() error {
	if p == nil {
		return nil
	}
	return errors.Join(p.stale, p.base.Err())
}

// Release must be called once.
func (p *Pinned) Release() {
	if p != nil {
		p.base.release()
	}
}
