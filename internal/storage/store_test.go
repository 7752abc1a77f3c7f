package storage

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

func TestMain(m *testing.M) {
	// Every step may sync. The command line is parsed later, and still wins.
	if err := errors.Join(flag.Set("rapid.checks", "30"), flag.Set("rapid.seed", "1")); err != nil {
		panic(err)
	}
	m.Run()
}

type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func configIn(t *testing.T, dir string) Config {
	t.Helper()
	cache := NewCache(MinCacheBytes)
	t.Cleanup(cache.Close)
	return Config{Dir: filepath.Join(dir, "store"), Owner: 7, Cache: cache, Logger: slog.New(slog.DiscardHandler), Fail: func(error) {}}
}

func open(t fataler, config Config) *Store {
	t.Helper()
	s, err := Open(config)
	must(t, err)
	return s
}

func text(all rows) string {
	var b strings.Builder
	for key, value := range all {
		fmt.Fprintf(&b, "%q=%.8s*%d ", key, value, len(value))
	}
	return b.String()
}

var (
	anyKey = rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"e", "k", "x"}).Draw(t, "table") + rapid.SampledFrom([]string{"", "\x00", "a", "ab", "b", "\xff"}).Draw(t, "key")
	})
	anyValue = rapid.Custom(func(t *rapid.T) []byte {
		return bytes.Repeat([]byte{rapid.ByteRange('a', 'z').Draw(t, "byte")}, rapid.SampledFrom([]int{1, 2, 3, 4, 5, 6, 9000, 400_000}).Draw(t, "size"))
	})
)

// history drives a Store as a replica does, beside one in memory.
type history struct {
	config Config
	store  *Store
	model  *fsm.MemoryStore
	index  uint64
	// saved is the model as it was at the last snapshot, and sealed a snapshot that is under way.
	saved, sealedModel, sealed iter.Seq[*wire.Chunk]
	// image is a backup that is read later.
	image, imageModel iter.Seq[*wire.Chunk]
	pinned            *Pinned
}

func (h *history) Set(t *rapid.T) {
	key, value := anyKey.Draw(t, "key"), anyValue.Draw(t, "value")
	h.store.Set(key, value)
	h.model.Set(key, value)
}

func (h *history) SetSeveral(t *rapid.T) {
	for range 4 {
		h.Set(t)
	}
}

func (h *history) Delete(t *rapid.T) {
	key := anyKey.Draw(t, "key")
	h.store.Set(key, nil)
	h.model.Set(key, nil)
}

// Seal twice in a row is a snapshot that has failed.
func (h *history) Seal(*rapid.T) { h.sealed, h.sealedModel = h.store.Seal(), h.model.Snapshot() }

func (h *history) Absorb(t *rapid.T) {
	if h.sealed == nil {
		h.Seal(t)
	}
	h.index++
	must(t, h.store.Absorb(h.index, h.sealed))
	h.saved, h.sealed = h.sealedModel, nil
}

func (h *history) Install(t *rapid.T) {
	h.model = fsm.NewMemoryStore()
	for _, key := range rapid.SliceOfN(anyKey, 0, 3).Draw(t, "keys") {
		h.model.Set(key, []byte("peer's"))
	}
	h.store.Reset()
	if key := anyKey.Draw(t, "key"); h.store.Get(key) != nil || text(h.store.Ascend("", lastKey)) != "" {
		t.Fatalf("a machine that restores itself sees old rows")
	}
	h.sealed, h.sealedModel = h.model.Snapshot(), h.model.Snapshot()
	h.Absorb(t)
}

func (h *history) Restart(t *rapid.T) {
	h.ReadImage(t)
	must(t, h.store.Close())
	h.store, h.model, h.sealed = open(t, h.config), fsm.NewMemoryStore(), nil
	for key, value := range fsm.RowsOf(h.saved) {
		h.model.Set(key, value)
	}
}

func (h *history) TakeImage(t *rapid.T) {
	h.ReadImage(t)
	h.pinned = h.store.Pin()
	h.image, h.imageModel = h.pinned.Whole(h.store.Snapshot(), 0), h.model.Snapshot()
}

func (h *history) ReadImage(t *rapid.T) {
	if h.image == nil {
		return
	}
	// The chunks too must be the same, or replicas' digests would differ.
	if got, want := slices.Collect(h.image), slices.Collect(h.imageModel); !slices.EqualFunc(got, want, func(a, b *wire.Chunk) bool { return proto.Equal(a, b) }) {
		t.Fatalf("the image has %s, want %s", text(fsm.RowsOf(slices.Values(got))), text(fsm.RowsOf(h.imageModel)))
	}
	must(t, h.pinned.Err())
	h.pinned.Release()
	h.image = nil
}

func (h *history) Check(t *rapid.T) {
	from, to := anyKey.Draw(t, "from"), anyKey.Draw(t, "to")
	if got, want := h.store.Get(from), h.model.Get(from); !bytes.Equal(got, want) || (got == nil) != (want == nil) {
		t.Fatalf("%q is %.9q, want %.9q", from, got, want)
	}
	for _, r := range [][2]string{{from, to}, {"", lastKey}} {
		if got, want := text(h.store.Ascend(r[0], r[1])), text(h.model.Ascend(r[0], r[1])); got != want {
			t.Fatalf("%q has %s, want %s", r, got, want)
		}
	}
	must(t, h.store.Err())
}

func TestAStoreOnDiskIsLikeOneInMemory(t *testing.T) {
	config := configIn(t, t.TempDir())
	rapid.Check(t, func(t *rapid.T) {
		must(t, os.RemoveAll(config.Dir))
		h := &history{config: config, store: open(t, config), model: fsm.NewMemoryStore(), saved: fsm.Concat[*wire.Chunk]()}
		defer func() { must(t, h.store.Close()) }()
		t.Repeat(rapid.StateMachineActions(h))
		h.ReadImage(t)
	})
}

// filled returns a store that has taken two snapshots, at 10 and at 20, and its rows.
func filled(t *testing.T, config Config) (_ *Store, all string) {
	t.Helper()
	s := open(t, config)
	for index := uint64(10); index <= 20; index += 10 {
		for i := range 400 {
			s.Set(fmt.Sprint("k", i*int(index)), fmt.Append(nil, "value of ", index, i))
		}
		must(t, s.Absorb(index, s.Seal()))
	}
	return s, text(s.Ascend("", lastKey))
}

func TestOnlyWholeSnapshotsThatFollowAreTaken(t *testing.T) {
	s, want := filled(t, configIn(t, t.TempDir()))
	run := func(since uint64, keys ...string) *wire.Chunk {
		rows := &wire.Rows{Since: since}
		for _, key := range keys {
			rows.Keys, rows.Values = append(rows.Keys, []byte(key)), append(rows.Values, []byte("new"))
		}
		return &wire.Chunk{Kind: &wire.Chunk_Rows{Rows: rows}}
	}
	for what, c := range map[string]struct {
		index  uint64
		chunks []*wire.Chunk
	}{
		"an older one":            {15, []*wire.Chunk{run(0, "ka")}},
		"one after a lost one":    {30, []*wire.Chunk{run(25, "ka")}},
		"one beside the last":     {30, []*wire.Chunk{run(10, "ka")}},
		"one that is cut short":   {30, []*wire.Chunk{run(0, "ka"), nil}},
		"rows out of order":       {30, []*wire.Chunk{run(20, "kb"), run(20, "ka")}},
		"a row before all tables": {30, []*wire.Chunk{run(20, markKey+"x")}},
	} {
		if err := s.Absorb(c.index, slices.Values(c.chunks)); err == nil || s.Index() != 20 || text(s.Ascend("", lastKey)) != want {
			t.Errorf("%s gives %v, and leaves it at %d", what, err, s.Index())
		}
	}
	must(t, s.Close())
	if s.Get("k0") != nil || !errors.Is(s.Err(), ErrClosed) {
		t.Errorf("a read after Close gives %v", s.Err())
	}
}

func TestAnotherReplicasStoreIsRefused(t *testing.T) {
	config := configIn(t, t.TempDir())
	s, _ := filled(t, config)
	must(t, s.Close())
	config.Owner++
	if _, err := Open(config); err == nil || !strings.Contains(err.Error(), "another replica") {
		t.Error(err)
	}
}

func TestChangesFillTheirShareOfTheCache(t *testing.T) {
	s := open(t, configIn(t, t.TempDir()))
	for i := 0; s.Pressure(0) < 1; i++ {
		if s.Set(fmt.Sprint("k", i), make([]byte, 1000)); i > MinCacheBytes/1000 {
			t.Fatal("the changes take more than the whole cache")
		}
		for range 3 {
			s.Get(fmt.Sprint("k", i))
		}
	}
	if s.Pressure(MinCacheBytes) >= 1 {
		t.Error("a large snapshot does not wait for more changes")
	}
	must(t, s.Absorb(1, s.Seal()))
	for i := range 5000 {
		s.Get(fmt.Sprint("k", i))
	}
	if rows := len(s.recent.young) + len(s.recent.old); s.Pressure(0) != 0 || len(s.layers) != 1 || rows > MinCacheBytes/88 {
		t.Errorf("it keeps %d layers and %d rows", len(s.layers), rows)
	}
	must(t, s.Close())
}

var unpaced = Scrubber{Open: os.Open, Pace: func(int) error { return nil }}

// Whatever is damaged, the store fails, or has the rows of a snapshot and names that one. A scrub finds what a read would.
func TestDamageNeverGivesWrongRows(t *testing.T) {
	sound := configIn(t, t.TempDir())
	s, want := filled(t, sound)
	must(t, errors.Join(s.Scrub(unpaced), s.Close()))
	files, err := os.ReadDir(sound.Dir)
	must(t, err)
	noticed := 0
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(sound.Dir, file.Name()))
		must(t, err)
		harms := [][]byte{nil, data[:len(data)/2]}
		for back := 1; back <= len(data); back += 1 + back/2 {
			flipped := bytes.Clone(data)
			flipped[len(data)-back] ^= 1 << (back % 8)
			harms = append(harms, flipped)
		}
		for i, harmed := range harms {
			config, told := configIn(t, t.TempDir()), atomic.Bool{}
			config.Fail = func(error) { told.Store(true) }
			path := filepath.Join(config.Dir, file.Name())
			must(t, errors.Join(os.CopyFS(config.Dir, os.DirFS(sound.Dir)), os.Remove(path)))
			if harmed != nil {
				must(t, os.WriteFile(path, harmed, 0o600))
			}
			s, err := Open(config)
			if err != nil {
				noticed++
				continue
			}
			scrubbed, got := s.Scrub(unpaced), text(s.Ascend("", lastKey))
			switch value := s.Get("k200"); {
			case s.Err() != nil && (scrubbed == nil || !told.Load()):
				t.Errorf("harm %d to %s gives %v; told: %t; the scrub: %v", i, file.Name(), s.Err(), told.Load(), scrubbed)
			case s.Err() != nil || s.Index() < 20:
				noticed++
			case got != want || string(value) != "value of 20 10":
				t.Errorf("harm %d to %s changes the rows", i, file.Name())
			}
			must(t, s.Close())
		}
	}
	if noticed < 50 {
		t.Errorf("only %d harms to %d files mattered", noticed, len(files))
	}
}

func TestAManifestThatACrashHasTornIsNoDamage(t *testing.T) {
	config := configIn(t, t.TempDir())
	s, want := filled(t, config)
	must(t, s.Close())
	manifests, _ := filepath.Glob(filepath.Join(config.Dir, "MANIFEST-*"))
	file, err := os.OpenFile(slices.Max(manifests), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = file.WriteString("half a rec")
	must(t, errors.Join(err, file.Close()))
	s = open(t, config)
	if err := s.Scrub(unpaced); err != nil || text(s.Ascend("", lastKey)) != want {
		t.Error(err)
	}
	must(t, s.Close())
}

func TestAScrubFindsADamagedManifest(t *testing.T) {
	config := configIn(t, t.TempDir())
	s, _ := filled(t, config)
	manifests, _ := filepath.Glob(filepath.Join(config.Dir, "MANIFEST-*"))
	file, err := os.OpenFile(slices.Max(manifests), os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte("rot"), 12)
	must(t, errors.Join(err, file.Close()))
	if err := s.Scrub(unpaced); err == nil || !strings.Contains(err.Error(), "MANIFEST") {
		t.Error(err)
	}
	must(t, s.Close())
}

// Each snapshot changes the last row of the one before, as the count of a second's names does.
func TestRowsInTheOrderOfTimeKeepReachingTheDisk(t *testing.T) {
	s := open(t, configIn(t, t.TempDir()))
	for index := uint64(1); index <= 3*maxOverlap; index++ {
		s.Set(fmt.Sprintf("t%04d", index), []byte("last"))
		s.Set(fmt.Sprintf("t%04d", index+1), []byte("first"))
		absorbed := make(chan error, 1)
		go func() { absorbed <- s.Absorb(index, s.Seal()) }()
		select {
		case err := <-absorbed:
			must(t, err)
		case <-time.After(time.Minute):
			t.Fatalf("snapshot %d waits for a compaction that never comes", index)
		}
	}
	if sublevels := s.db.Load().Metrics().Levels[0].Sublevels; sublevels > maxOverlap+1 || string(s.Get("t0002")) != "last" {
		t.Errorf("level 0 has %d sublevels, and a row is %q", sublevels, s.Get("t0002"))
	}
	must(t, s.Close())
}
