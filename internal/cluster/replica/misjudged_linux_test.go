package replica

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/wire"
)

// bbolt reads its header with locks held, and does not release them if that panics.
func TestADiskClosesAfterItsLogHasLostItsHeader(t *testing.T) {
	harms := map[string]func(*os.File) error{
		"truncated": func(f *os.File) error { return f.Truncate(0) },
		"zeroed":    func(f *os.File) error { _, err := f.WriteAt(make([]byte, 2*os.Getpagesize()), 0); return err },
	}
	uses := map[string]func(*store) error{
		"read":  func(s *store) error { return s.GetLog(30, new(raft.Log)) },
		"write": func(s *store) error { return s.SetUint64([]byte(termKey), 6) },
	}
	for harmName, harm := range harms {
		for useName, use := range uses {
			t.Run(harmName+"/"+useName, func(t *testing.T) {
				s := newSpecimen(t)
				disk, err := OpenDisk(s.config())
				s.must(err)
				file, err := os.OpenFile(filepath.Join(s.dir, "g", logFile), os.O_WRONLY, 0)
				s.must(err)
				s.must(errors.Join(harm(file), file.Close()))
				if err := use(disk.store("g")); !errors.Is(err, ErrDamaged) {
					t.Fatalf("got %v", err)
				}
				closed := make(chan struct{})
				go func() { _ = disk.Close(); close(closed) }()
				select {
				case <-closed:
				case <-time.After(patience):
					t.Error("the disk does not close, so the node neither stops nor repairs itself")
				}
			})
		}
	}
}

func TestALogThatCannotGrowIsNotDamaged(t *testing.T) {
	if os.Getenv("ALONE") == "" { // the limit would also hit the files that go test writes
		command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		command.Env = append(os.Environ(), "ALONE=yes")
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	s := newSpecimen(t)
	disk, err := OpenDisk(s.config())
	s.must(err)
	// This stays in the journal, and the next start has to save it.
	s.must(errors.Join(disk.store("g").StoreLog(&raft.Log{Index: 91, Term: 5, Data: SealEntry(make([]byte, 2<<20))}), disk.sync(), disk.Close()))
	const room = 1 << 20
	s.must(os.Truncate(filepath.Join(s.dir, "g", logFile), room)) // only pages that were never used go
	var usual syscall.Rlimit
	s.must(syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	s.must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: room, Max: usual.Max}))
	_, err = OpenDisk(s.config())
	s.must(syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	if err == nil || errors.Is(err, ErrDamaged) {
		t.Errorf("got %v, which is damage: %t", err, err != nil)
	}
}

func TestMissingRightsAreNoDamage(t *testing.T) {
	for pattern, mode := range map[string]fs.FileMode{"g/snapshots": 0o500, "g/snapshots/*/state.bin": 0} {
		t.Run(filepath.Base(pattern), func(t *testing.T) {
			s := newSpecimen(t)
			paths, _ := filepath.Glob(filepath.Join(s.dir, pattern))
			s.must(os.Chmod(paths[0], mode))
			defer func() { s.must(os.Chmod(paths[0], 0o700)) }()
			if os.Getuid() == 0 {
				const nobody = 65534
				s.must(filepath.WalkDir(filepath.Dir(s.dir), func(path string, _ fs.DirEntry, err error) error {
					return errors.Join(err, os.Chown(path, nobody, nobody))
				}))
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				s.must(syscall.Setfsuid(nobody))
				defer func() { s.must(syscall.Setfsuid(0)) }()
			}
			disk, err := OpenDisk(s.config())
			if err == nil {
				defer disk.Close()
				_, err = Open(Config{Group: "g", Machine: NewState(shard.New()), Network: NewNetwork("c", Member{Node: "n1", Directory: "d"}, nil, disk),
					ElectionTimeout: time.Second, SnapshotEntries: 64, Logger: slog.New(slog.DiscardHandler), Fail: func(error) {}})
			}
			if err == nil || errors.Is(err, ErrDamaged) {
				t.Errorf("got %v, which is damage: %t", err, err != nil)
			}
		})
	}
}

// A virtual machine that is put back with its memory goes on in the same run.
func TestAReplicaThatHasGoneBackWhileItRunsIsTold(t *testing.T) {
	s := newSpecimen(t)
	disk, err := OpenDisk(s.config())
	s.must(err)
	defer disk.Close()
	if err := disk.store("g").confront("n2", &wire.Progress{Term: 9, Voted: true, Index: 1000, Run: disk.run}); !errors.Is(err, ErrDamaged) {
		t.Errorf("at term 5 and entry 90, a record of term 9 and entry 1000 gave %v", err)
	}
}

func TestAZeroedEndOfTheJournalIsNoTornWrite(t *testing.T) {
	const sector = 512
	s := newSpecimen(t)
	for path, data := range s.files {
		if filepath.Base(path)[0] != 'j' {
			continue
		}
		if end := bytes.LastIndex(data, data[:8]); end > 2*sector { // of the frames with the file's salt
			data = bytes.Clone(data)
			clear(data[(end/sector-1)*sector:][:2*sector])
			s.put(path, data)
		}
	}
	if disk, err := OpenDisk(s.config()); err == nil {
		defer disk.Close()
		if last := disk.store("g").last; last != 90 {
			t.Errorf("it had synced 90 entries, and starts with %d", last)
		}
	}
}

// The first release cuts a log without taking the node's own record back.
func TestACutByTheFirstReleaseIsNoDamage(t *testing.T) {
	s := newSpecimen(t)
	log, err := openLog(DiskConfig{Dir: s.dir}.home("g"), false)
	s.must(err)
	s.must(errors.Join(log.db.DeleteRange(85, 90), log.db.StoreLog(entryAt(85, 5)), log.db.Close()))
	config := s.config()
	config.Unsealed = true
	disk, err := OpenDisk(config)
	s.must(err)
	s.must(disk.Close())
}
