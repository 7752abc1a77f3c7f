package replica

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"

	"github.com/decree/decree/fsm/shard"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/wire"
)

// specimen is the disk of a node that was killed, with a vote, a snapshot, a log of several pages, and entries in its journal.
type specimen struct {
	trio
	dir   string
	files map[string][]byte
	sound string // what it holds
}

func (s *specimen) config() DiskConfig {
	return DiskConfig{Dir: s.dir, Groups: map[string]uint64{"g": 0}, Fail: func(error) {}}
}

func entryAt(index, term uint64) *raft.Log {
	return &raft.Log{Index: index, Term: term, Data: SealEntry(fmt.Appendf(nil, "entry %d %s", index, strings.Repeat(".", int(index*index%300))))}
}

func newSpecimen(t *testing.T) *specimen {
	t.Helper()
	s := &specimen{trio: trio{t: t}, dir: t.TempDir()}
	voters := raft.Configuration{Servers: []raft.Server{{ID: "n1/d", Address: "n1/d"}}}
	s.must(CreateDisk(DiskConfig{Dir: s.dir}, map[string][]Member{"g": {{Node: "n1", Directory: "d"}}}, &wire.ClusterConfig{}, nil))
	disk, err := OpenDisk(s.config())
	s.must(err)
	store := disk.store("g")
	s.must(errors.Join(store.SetUint64([]byte(termKey), 5), store.SetUint64([]byte(voteTermKey), 5), store.Set([]byte(voteCandidateKey), []byte("n2/d"))))
	for index := uint64(3); index <= 90; index++ {
		s.must(store.StoreLog(entryAt(index, 2+index/30)))
		if index%20 == 0 {
			s.must(disk.Checkpoint()) // each leaves stale pages behind
		}
		if index == 70 {
			sink, err := store.snapshots.Create(raft.SnapshotVersionMax, 40, 3, voters, 1, transport{})
			s.must(err)
			_, err = WriteSnapshot(sink, shard.New().Snapshot())
			s.must(errors.Join(err, sink.Close(), store.DeleteRange(1, 20)))
		}
		s.must(disk.sync())
	}
	s.must(disk.Close())
	s.files = map[string][]byte{}
	s.must(filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			s.files[path], err = os.ReadFile(path)
		}
		return err
	}))
	s.sound, err = s.load()
	s.must(err)
	return s
}

// load is all that a replica which starts here would go by.
func (s *specimen) load() (string, error) {
	disk, err := OpenDisk(s.config())
	if err != nil {
		return "", err
	}
	defer func() { s.must(disk.Close()) }()
	store, held := disk.store("g"), &strings.Builder{}
	fmt.Fprintln(held, store.hard)
	for index := store.first; index <= store.last; index++ {
		var entry raft.Log
		if err := store.GetLog(index, &entry); err != nil {
			return "", err
		}
		fmt.Fprintln(held, entry.Index, entry.Term, entry.Type, string(entry.Data))
	}
	snapshots, _ := store.snapshots.List()
	for _, each := range snapshots {
		meta, state, err := store.snapshots.Open(each.ID)
		if err != nil {
			return "", err
		}
		machine := NewState(shard.New())
		s.must(errors.Join(ReadSnapshot(state, machine), state.Close()))
		fmt.Fprintln(held, meta.Index, meta.Term, meta.Size, meta.Configuration, meta.ConfigurationIndex, Digest(machine))
	}
	return held.String(), nil
}

// put makes the disk the specimen again, but for one file. That is missing if its content is nil.
func (s *specimen) put(damaged string, content []byte) {
	for path, data := range s.files {
		if path == damaged {
			data = content
		}
		if data == nil {
			s.must(os.RemoveAll(path))
			continue
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		s.must(err)
		_, err = file.Write(data[:min(len(data), 1<<20)]) // a journal's rest is zeros
		s.must(errors.Join(err, file.Truncate(int64(len(data))), file.Close()))
	}
}

// try reports whether the damage was noticed, and fails the test if it changed anything unnoticed.
func (s *specimen) try(what, path string, content []byte) (noticed bool) {
	s.put(path, content)
	replicas, verdict := Verify(s.config())
	verdict = errors.Join(verdict, replicas[0].Err)
	held, err := s.load()
	switch {
	case err != nil && (!errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), s.dir)):
		s.t.Errorf("%s: the error is no damage, or names no file: %v", what, err)
	case err == nil && held != s.sound:
		s.t.Errorf("%s: the replica starts with other contents", what)
	case (err == nil) != (verdict == nil):
		s.t.Errorf("%s: a start says %v, and Verify says %v", what, err, verdict)
	}
	return err != nil
}

// offsets picks bytes that are not zero, or are next to one that is not: the rest is mostly unused.
func offsets(data []byte, count int, random *rand.Rand) (picked []int) {
	for at := range min(len(data), 1<<20) {
		if slices.ContainsFunc(data[max(0, at-1):min(len(data), at+2)], func(b byte) bool { return b != 0 && b != '.' }) {
			picked = append(picked, at)
		}
	}
	random.Shuffle(len(picked), func(i, j int) { picked[i], picked[j] = picked[j], picked[i] })
	return picked[:min(count, len(picked))]
}

func flipped(data []byte, at, bit int) []byte {
	data = slices.Clone(data)
	data[at] ^= 1 << bit
	return data
}

func TestDamageToAnyFileIsNoticedOrChangesNothing(t *testing.T) {
	s, random := newSpecimen(t), rand.New(rand.NewPCG(1, 1))
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		data, name, noticed := s.files[path], filepath.Base(path), 0
		if s.try(name+" deleted", path, nil) {
			noticed++
		}
		for _, text := range []string{"entry 90", `"ConfigurationIndex":`} { // in the last write, and in no other check's reach
			if at := bytes.Index(data, []byte(text)); at >= 0 && s.try(name+" flipped behind "+text, path, flipped(data, at+len(text), 1)) {
				noticed++
			}
		}
		for i, at := range offsets(data, 40, random) {
			bit := random.IntN(8)
			what, content := fmt.Sprintf("%s with bit %d of byte %d flipped", name, bit, at), flipped(data, at, bit)
			if i%8 == 0 {
				what, content = fmt.Sprintf("%s cut at %d", name, at), data[:at]
			}
			if s.try(what, path, content) {
				noticed++
			}
		}
		if noticed == 0 && name != "witnesses" {
			t.Errorf("no damage to %s was noticed", name)
		}
	}
}

// The pages of bbolt have no checksums, so each of their bytes takes a check of its own.
func TestDamageToTheLogsTreeIsNoticedOrChangesNothing(t *testing.T) {
	s, random := newSpecimen(t), rand.New(rand.NewPCG(2, 2))
	path := filepath.Join(s.dir, "g", logFile)
	s.put("", nil)
	records, err := witness.Open(s.dir)
	s.must(err)
	defer records.Close()
	data := s.files[path]
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	s.must(err)
	defer file.Close()
	set := func(at int, b byte) {
		_, err := file.WriteAt([]byte{b}, int64(at))
		s.must(err)
	}
	config := s.config().withDefaults()
	defer config.cache.Close()
	read := func(at int, flip byte) (string, error) {
		set(at, data[at]^flip)
		defer set(at, data[at])
		c, err := config.inspect("g", nil, records.Of("g", ""), true)
		if err != nil {
			return "", err
		}
		defer func() { s.must(c.log.db.Close()) }()
		held := fmt.Sprint(c.hardState)
		for index := c.snapshot.index() + 1; index <= c.last; index++ {
			var entry raft.Log
			s.must(c.log.db.GetLog(index, &entry))
			held += fmt.Sprint(" ", entry.Term, entry.Type, len(entry.Data))
		}
		return held, nil
	}
	sound, err := read(0, 0)
	s.must(err)
	noticed := 0
	for page := 0; page < len(data) && !bytes.Equal(data[page:][:pageHeaderBytes], make([]byte, pageHeaderBytes)); page += os.Getpagesize() {
		for at := page; at < page+128; at++ {
			bit := random.IntN(8)
			if held, err := read(at, 1<<bit); errors.Is(err, ErrDamaged) {
				noticed++
			} else if err != nil || held != sound {
				t.Errorf("with bit %d of byte %d flipped the log holds %s, and should %s: %v", bit, at, held, sound, err)
			}
		}
	}
	for _, field := range []string{"\xa4Term", "\xa4Type"} {
		for at := 0; bytes.Contains(data[at:], []byte(field)); {
			at += bytes.Index(data[at:], []byte(field)) + len(field)
			if held, err := read(at, 1); err == nil && held != sound {
				t.Errorf("a flip in the %s at byte %d went unnoticed", field[1:], at)
			}
		}
	}
	if noticed < 500 {
		t.Errorf("only %d flips were noticed", noticed)
	}
}

func TestOneFileFromAnOlderCopyIsNoticed(t *testing.T) {
	s := newSpecimen(t)
	for _, name := range []string{"g/" + logFile, "journal-0", "journal-1"} {
		s.put("", nil)
		disk, err := OpenDisk(s.config())
		s.must(err)
		store := disk.store("g")
		s.must(errors.Join(store.DeleteRange(88, 90), store.StoreLog(entryAt(88, 5)), store.StoreLog(entryAt(89, 5)), disk.Checkpoint(), disk.Close()))
		s.must(os.WriteFile(filepath.Join(s.dir, name), s.files[filepath.Join(s.dir, name)], 0o600))
		// One of the journal's files was empty then, and is now.
		empty := strings.HasPrefix(name, "journal") && !bytes.Contains(s.files[filepath.Join(s.dir, name)], []byte("entry 90"))
		if _, err := s.load(); errors.Is(err, ErrDamaged) == empty {
			t.Errorf("with the older %s: %v", name, err)
		}
	}
}

func TestADamagedEntryIsNeverSent(t *testing.T) {
	c := newTrio(t)
	c.snapshotEntries = 1 << 20
	c.start(c.nodes[:2]...)
	c.put("precious")
	c.stop(c.nodes...) // so that the entry is in the logs, and not in memory
	c.start(c.nodes[:2]...)
	leader := c.put("later")
	leader.mayFail.Store(true)
	path := filepath.Join(leader.dir, "g", logFile)
	data, err := os.ReadFile(path)
	c.must(err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	c.must(err)
	for _, found := range regexp.MustCompile("precious").FindAllIndex(data, -1) { // some are in stale pages
		_, err = file.WriteAt([]byte("P"), int64(found[0]))
		c.must(err)
	}
	c.must(file.Close())

	if err := leader.group.Load().Scrub(t.Context()); !errors.Is(err, ErrDamaged) {
		t.Errorf("a scrub gave %v", err)
	}
	c.start(c.nodes[2])
	if err := c.failure(leader); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "checksum of entry") {
		t.Errorf("it stops with %v", err)
	}
	c.stop(leader)
	c.put("last")
	c.until("the third has caught up", func() bool { return c.nodes[2].has("last") })
	if !c.nodes[2].has("precious") {
		t.Error("the third has another state")
	}
}

func TestADamagedEntryIsNeverTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScripted(t, refuse)
		_, err := s.handle(incoming{from: s.members[1], RaftCall: &wire.RaftCall{Term: 2, LastIndex: 2, LastTerm: 1,
			Entries: []*wire.RaftCall_Entry{{Term: 2, Data: flipped(SealEntry(nil), 0, 0)}}}})
		if last, _ := s.store.LastIndex(); err == nil || last != 2 {
			t.Errorf("the log ends at %d: %v", last, err)
		}
	})
}

func TestWhatTheFirstReleaseWroteGetsChecksums(t *testing.T) {
	s := newSpecimen(t)
	s.put("", nil)
	log, err := openLog(DiskConfig{Dir: s.dir}.home("g"), false)
	s.must(err)
	seals, _ := filepath.Glob(filepath.Join(s.dir, "g", snapshotsDir, "*", sealPrefix+"*"))
	s.must(errors.Join(log.db.StoreLog(entryAt(50, 3)), log.db.SetUint64([]byte(termKey), 5),
		log.db.Set([]byte(voteCandidateKey), []byte("\x00\x00\x00\x00\x00\x00\x00\x05n2/d")), log.db.Close(), os.Remove(seals[0])))
	if _, err := s.load(); !errors.Is(err, errUnsealed) {
		t.Errorf("at level 2 it gave %v", err)
	}
	config := s.config()
	config.Unsealed = true
	disk, err := OpenDisk(config)
	s.must(err)
	s.must(disk.Close())
	if held, err := s.load(); err != nil || held != s.sound {
		t.Errorf("afterwards it holds something else: %v", err)
	}
}

func TestASoundFileFromElsewhereIsNoticed(t *testing.T) {
	c := trio{t: t}
	groups := map[string][]Member{"a": {{Node: "n1"}}, "b": {{Node: "n1"}}}
	create := func(directory string) DiskConfig {
		disk := DiskConfig{Dir: t.TempDir(), Directory: directory, Groups: map[string]uint64{"a": 0, "b": 0}}
		c.must(CreateDisk(disk, groups, &wire.ClusterConfig{}, func(_ string, w io.Writer) error {
			_, err := WriteSnapshot(w, shard.New().Snapshot())
			return err
		}))
		return disk
	}
	for _, each := range []struct {
		directory, from, to string
		sound               bool
	}{
		{"own", "a", "a", true}, {"own", "journal-0", "journal-0", true},
		{"own", "b/" + logFile, "a/" + logFile, false}, {"own", "b/" + snapshotsDir, "a/" + snapshotsDir, false}, {"own", "b", "a", false},
		{"other", "a/" + logFile, "a/" + logFile, false}, {"other", "a/" + snapshotsDir, "a/" + snapshotsDir, false}, {"other", "journal-1", "journal-1", false},
	} {
		disk := create("own")
		to := filepath.Join(disk.Dir, each.to)
		c.must(errors.Join(os.RemoveAll(to), os.Rename(filepath.Join(create(each.directory).Dir, each.from), to)))
		opened, err := OpenDisk(disk)
		if err == nil {
			c.must(opened.Close())
		}
		if each.sound && err != nil || !each.sound && !errors.Is(err, ErrDamaged) {
			t.Errorf("%+v: %v", each, err)
		}
	}
}

func TestAJournalThatIsDeletedOrReplacedWhileInUseIsNoticed(t *testing.T) {
	s := newSpecimen(t)
	for _, name := range []string{"journal-0", "journal-1"} {
		s.put("", nil)
		disk, err := OpenDisk(s.config())
		s.must(errors.Join(err, disk.Checkpoint(), os.Remove(filepath.Join(s.dir, name))))
		deleted := disk.Checkpoint()
		s.put("", nil)
		if replaced := disk.Checkpoint(); !errors.Is(deleted, ErrDamaged) || !errors.Is(replaced, ErrDamaged) {
			t.Errorf("%s: %v; %v", name, deleted, replaced)
		}
		s.must(disk.Close())
	}
}
