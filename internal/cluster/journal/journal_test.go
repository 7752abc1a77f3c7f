package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) (j *Journal, found []string, err error) {
	t.Helper()
	records, err := Read(Files{Dir: dir}, Mark{})
	for _, record := range records {
		found = append(found, string(record))
	}
	if err == nil {
		j, err = Open(Files{Dir: dir}, OpenFile, func(Mark) error { return nil })
	}
	if err == nil {
		t.Cleanup(func() { must(t, j.Close()) })
	}
	slices.Sort(found)
	return j, found, err
}

func filled(t *testing.T, records ...string) (*Journal, string) {
	t.Helper()
	dir := t.TempDir()
	must(t, Create(Files{Dir: dir}))
	j, _, err := open(t, dir)
	must(t, err)
	for _, record := range records {
		must(t, j.Sync(j.Append(nil, []byte(record))))
	}
	return j, dir
}

func expect(t *testing.T, dir string, want ...string) {
	t.Helper()
	if _, got, err := open(t, dir); err != nil || !slices.Equal(got, want) {
		t.Errorf("the journal holds %.20q, want %q: %v", got, want, err)
	}
}

func nothing() error { return nil }

func TestRecordsLastUntilACheckpointHasSavedThem(t *testing.T) {
	j, dir := filled(t, "old, and longer than what overwrites it", "older")
	must(t, j.Checkpoint(nothing, nil))
	must(t, j.Checkpoint(nothing, nil))
	must(t, j.Sync(j.Append([]byte("a"), []byte("b"))))
	failure := errors.New("no room")
	if err := j.Checkpoint(func() error { must(t, j.Sync(j.Append(nil, []byte("c")))); return failure }, nil); !errors.Is(err, failure) {
		t.Fatal(err)
	}
	if err := j.Sync(j.Append(nil, []byte("d"))); !errors.Is(err, failure) {
		t.Errorf("a sync after the failure gave %v", err)
	}
	expect(t, dir, "ab", "c")
	expect(t, dir)
}

func TestOnlyTheLastFrameMayBeTorn(t *testing.T) {
	_, dir := filled(t, "first", "second", "third")
	path := Files{Dir: dir}.path(0)
	sound, err := os.ReadFile(path)
	must(t, err)
	end := bytes.Index(sound, []byte("third")) + len("third")
	last := end - len("third") - 1 - headerBytes
	for at := range end {
		damaged := slices.Clone(sound)
		damaged[at] ^= 0x40
		if records, err := parse(damaged, Mark{binary.BigEndian.Uint64(sound), uint64(end)}); err == nil {
			t.Errorf("with byte %d of %d flipped after its sync: %q", at, end, records)
		}
		records, err := parse(damaged, Mark{binary.BigEndian.Uint64(sound), uint64(last)})
		if at < last && err == nil || at >= last && (err != nil || len(records) != 2) {
			t.Errorf("with byte %d of %d flipped: %q, %v", at, end, records, err)
		}
	}
	must(t, os.Truncate(path, int64(last)))
	if _, _, err := open(t, dir); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("a cut file gave %v", err)
	}
}

func TestNoSyncedRecordIsLostAmongCheckpoints(t *testing.T) {
	j, dir := filled(t)
	var mu sync.Mutex
	var appended, saved []string
	var writers sync.WaitGroup
	for writer := range 8 {
		writers.Go(func() {
			for i := range 40 {
				record := fmt.Sprint(writer, "/", i, strings.Repeat(".", i*i*50))
				mu.Lock()
				appended = append(appended, record)
				position := j.Append(nil, []byte(record))
				mu.Unlock()
				err := j.Sync(position)
				if err == nil && writer == 0 && i%4 == 0 && i < 20 {
					err = j.Checkpoint(func() error { mu.Lock(); defer mu.Unlock(); saved = slices.Clone(appended); return nil }, nil)
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	_, kept, err := open(t, dir)
	must(t, err)
	for _, record := range appended {
		if !slices.Contains(saved, record) && !slices.Contains(kept, record) {
			t.Fatalf("%.10s is lost", record)
		}
	}
}
