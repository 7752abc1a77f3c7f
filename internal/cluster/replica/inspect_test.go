package replica

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/internal/wire"
)

// reset makes the disk the specimen again, with nothing that has been added since.
func (s *specimen) reset() {
	s.must(os.RemoveAll(s.dir))
	for path := range s.files {
		s.must(os.MkdirAll(filepath.Dir(path), 0o700))
	}
	s.put("", nil)
}

func journaled(group string, entry *raft.Log) func(*store) error {
	return func(s *store) error {
		_, err := s.disk.record(group, entry)
		return errors.Join(err, s.disk.sync())
	}
}

func TestSoundFilesThatDoNotFitEachOtherAreDamage(t *testing.T) {
	s := newSpecimen(t)
	noop := entryAt(90, 5)
	noop.Type = raft.LogNoop
	for name, harm := range map[string]func(*store) error{
		"no snapshot":                 func(s *store) error { return os.RemoveAll(s.snapshots.latest.Load().dir) },
		"a gap behind the snapshot":   func(s *store) error { return s.log.deleteRange(21, 41) },
		"a gap in the log":            func(s *store) error { return s.log.deleteRange(50, 50) },
		"a term that falls":           func(s *store) error { return s.log.store(entryAt(90, 3)) },
		"a term that it never had":    func(s *store) error { return s.log.store(entryAt(90, 6)) },
		"a gap before the journal":    journaled("g", entryAt(92, 5)),
		"another term in the journal": journaled("g", entryAt(90, 4)),
		"another type in the journal": journaled("g", noop),
		"an entry that was cut":       journaled("g", entryAt(20, 2)),
		"another group's entry":       journaled("other", entryAt(3, 1)),
		"a gap before an empty log":   func(s *store) error { return errors.Join(s.DeleteRange(21, 90), journaled("g", entryAt(42, 5))(s)) },
		"the vote as the term": func(s *store) error {
			vote, err := s.log.db.Get([]byte(voteCandidateKey))
			return errors.Join(err, s.log.db.Set([]byte(termKey), vote))
		},
	} {
		s.reset()
		s.use(harm)
		replicas, verdict := Verify(s.config())
		if _, err := s.load(); !errors.Is(err, ErrDamaged) || !errors.Is(errors.Join(verdict, replicas[0].Err), ErrDamaged) {
			t.Errorf("with %s a start says %v, and Verify %v and %v", name, err, verdict, replicas[0].Err)
		}
	}
}

func TestWhatTheFirstReleaseWroteIsCheckedAsFarAsItCanBe(t *testing.T) {
	s := newSpecimen(t)
	for name, entry := range map[string]*raft.Log{
		"a flipped command":        {Index: 90, Term: 5, Data: flipped(entryAt(90, 5).Data, 0, 0)},
		"a command that is a noop": {Index: 90, Term: 5, Type: raft.LogNoop, Data: entryAt(90, 5).Data},
		"a wrong checksum":         {Index: 90, Term: 5, Data: entryAt(90, 5).Data, Extensions: []byte("four")},
	} {
		s.reset()
		s.use(func(s *store) error { return s.log.db.StoreLog(entry) })
		config := s.config()
		config.Unsealed = true
		if _, err := OpenDisk(config); !errors.Is(err, ErrDamaged) {
			t.Fatalf("%s gave %v", name, err)
		}
	}
}

// expiring ends after it has been asked so many times.
type expiring struct {
	context.Context
	asks int
}

func (c *expiring) Err() error {
	if c.asks--; c.asks < 0 {
		return context.Canceled
	}
	return nil
}

func TestAScrubFindsDamageToAllThatAStartWouldRead(t *testing.T) {
	s := newSpecimen(t)
	edit := func(name, text string) func(*store) error {
		return func(s *store) error {
			path := filepath.Join(s.snapshots.latest.Load().dir, name)
			data, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, flipped(data, strings.Index(string(data), text)+len(text), 1), 0o600))
		}
	}
	for name, harm := range map[string]func(*store) error{
		"the first entry":    func(s *store) error { return s.log.db.StoreLog(entryAt(21, 2)) },
		"a cached entry":     func(s *store) error { return s.log.db.StoreLog(entryAt(91, 5)) },
		"the term":           func(s *store) error { return s.log.db.Set([]byte(termKey), []byte("rot")) },
		"the vote":           func(s *store) error { return s.log.db.Set([]byte(voteCandidateKey), []byte("rot")) },
		"the log's name":     func(s *store) error { return errors.Join(os.Remove(s.log.path), os.WriteFile(s.log.path, nil, 0o600)) },
		"the whole snapshot": func(s *store) error { return os.RemoveAll(s.snapshots.latest.Load().dir) },
		"its state":          edit(stateFile, ""),
		"its members":        edit(metaFile, `"Address":"`),
		"its version":        edit(metaFile, `"Version":`),
	} {
		s.reset()
		s.use(func(stored *store) error {
			g := &Group{store: stored}
			s.must(errors.Join(stored.StoreLog(entryAt(91, 5)), stored.disk.Checkpoint(), stored.StoreLog(entryAt(92, 5))))
			s.must(errors.Join(g.Scrub(t.Context()), harm(stored)))
			if err := g.Scrub(t.Context()); !errors.Is(err, ErrDamaged) {
				t.Errorf("damage to %s gave %v", name, err)
			}
			return nil
		})
	}
}

func TestAScrubThatIsCutShortFindsNoDamage(t *testing.T) {
	newSpecimen(t).use(func(s *store) error {
		for asks := 0; ; asks++ {
			if err := (&Group{store: s}).Scrub(&expiring{t.Context(), asks}); !errors.Is(err, context.Canceled) || errors.Is(err, ErrDamaged) {
				return err
			}
		}
	})
}

func TestOnlyARottenSnapshotStopsItsSender(t *testing.T) {
	newSpecimen(t).use(func(s *store) error {
		latest := s.snapshots.latest.Load()
		if _, _, err := s.snapshots.Open("1-1-replaced"); err == nil || s.disk.failed.Load() {
			t.Errorf("one that was replaced gave %v, and stops the node: %t", err, s.disk.failed.Load())
		}
		err := os.WriteFile(filepath.Join(latest.dir, stateFile), make([]byte, latest.Size), 0o600)
		if _, _, err := s.snapshots.Open(latest.ID); !errors.Is(err, ErrDamaged) || !s.disk.failed.Load() {
			t.Errorf("a rotten one gave %v, and stops the node: %t", err, s.disk.failed.Load())
		}
		return err
	})
}

// A crash can leave a snapshot's predecessor beside it.
func TestAStartTakesTheLatestSnapshotByNumber(t *testing.T) {
	s := newSpecimen(t)
	s.use(func(s *store) error {
		return errors.Join(os.Mkdir(filepath.Join(s.log.dir, snapshotsDir, "3-9-1"), 0o700), os.Mkdir(filepath.Join(s.log.dir, snapshotsDir, "3-50-1"+unfinished), 0o700))
	})
	if held, err := s.load(); err != nil || held != s.sound {
		t.Errorf("it holds something else: %v", err)
	}
}

func TestOnlyWhatRoomOrRightsCannotFixIsDamage(t *testing.T) {
	for errno, want := range map[syscall.Errno]bool{
		syscall.ENOENT: true, syscall.EIO: true, syscall.EACCES: false, syscall.ENOSPC: false, syscall.EMFILE: false, syscall.EROFS: false,
	} {
		if err := unlessEnvironment(&fs.PathError{Err: errno}); errors.Is(err, ErrDamaged) != want {
			t.Errorf("%v is damage: %t", errno, !want)
		}
	}
}

func TestALogIsForgottenAfterItsJournalEntriesAndBeforeItsFiles(t *testing.T) {
	s := newSpecimen(t)
	s.use(func(stored *store) error {
		s.must(errors.Join(stored.StoreLog(entryAt(91, 5)), stored.disk.sync()))
		crash := errors.New("a crash")
		err := stored.disk.Drop("g", func() error {
			_, err := Verify(DiskConfig{Dir: s.dir})
			s.must(err)
			return crash
		})
		if replicas, _ := Verify(s.config()); !errors.Is(err, crash) || replicas[0].Err != nil || replicas[0].Last != 91 {
			t.Errorf("after %v it has %+v", err, replicas)
		}
		return nil
	})
}

func TestASeedThatIsCutShortMakesNoDisk(t *testing.T) {
	err := CreateDisk(DiskConfig{Dir: t.TempDir()}, map[string][]Member{"g": {{Node: "n1"}}}, &wire.ClusterConfig{},
		func(string, io.Writer) error { return io.ErrUnexpectedEOF })
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}
