package journal

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

// watched is a journal that tells of each step before it takes it. An error fails the step.
type watched struct {
	*Journal
	at     Files
	mark   Mark
	before func(step string) error
}

type watchedFile struct {
	File
	journal *watched
}

func (f watchedFile) WriteAt(data []byte, offset int64) (int, error) {
	step := "write"
	if offset == 0 {
		step = "empty"
	}
	if err := f.journal.before(step); err != nil {
		return 0, err
	}
	return f.File.WriteAt(data, offset)
}

func (f watchedFile) Sync() error { return f.journal.before("sync") }

func watch(t *testing.T) *watched {
	t.Helper()
	w := &watched{at: Files{Dir: t.TempDir()}, before: func(string) error { return nil }}
	must(t, Create(w.at))
	var err error
	w.Journal, err = Open(w.at, func(path string) (File, error) {
		file, err := OpenFile(path)
		return watchedFile{file, w}, err
	}, func(mark Mark) error { w.mark = mark; return w.before("note") })
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

func TestEachStepWaitsForTheOneBeforeAndAFailureEndsAll(t *testing.T) {
	order, failure := strings.Fields("write sync note save empty sync after"), errors.New("a fault")
	const durableAfter = 3
	for failing := range len(order) + 1 {
		w := watch(t)
		position := w.Append(nil, []byte("record"))
		var steps []string
		w.before = func(step string) error {
			if w.Synced(position) != (min(len(steps), failing) >= durableAfter) {
				t.Errorf("after %v the record counts as synced: %t", steps, w.Synced(position))
			}
			if steps = append(steps, step); len(steps) == failing+1 {
				return failure
			}
			return nil
		}
		checkpoint := func() error {
			return w.Checkpoint(func() error { return w.before("save") }, func() error { return w.before("after") })
		}
		errs := []error{checkpoint()}
		if failing < len(order) {
			errs = append(errs, w.Sync(w.Append(nil, []byte("later"))), checkpoint())
		}
		if !slices.Equal(steps, order[:min(failing+1, len(order))]) || w.Synced(position) != (failing >= durableAfter) ||
			slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, failure) != (failing < len(order)) }) {
			t.Errorf("with step %d failing it took %v: %v", failing, steps, errs)
		}
	}
}

func TestASyncThatFailedIsNotTriedAgain(t *testing.T) {
	for _, failing := range []string{"write", "sync", "note"} {
		w, once := watch(t), errors.New("a fault")
		w.before = func(step string) (err error) {
			if step == failing {
				err, once = once, nil
			}
			return err
		}
		position := w.Append(nil, []byte("record"))
		if first, second := w.Sync(position), w.Sync(position); first == nil || second == nil {
			t.Errorf("with a failed %s: %v, and then %v", failing, first, second)
		}
	}
}

func TestARecordThatArrivesDuringAWriteWaitsForTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, proceed, done := watch(t), make(chan struct{}), make(chan error, 2)
		w.before = func(step string) error {
			if step == "sync" {
				<-proceed
			}
			return nil
		}
		for _, record := range []string{"first", "second"} {
			go func() { done <- w.Sync(w.Append(nil, []byte(record))) }()
			synctest.Wait()
		}
		for synced := range 2 {
			if records, err := Read(w.at, w.mark); err != nil || len(records) != synced+1 || len(done) != synced || w.Synced(Position(synced+1)) {
				t.Errorf("after %d syncs, %d calls have returned and the files hold %q: %v", synced, len(done), records, err)
			}
			proceed <- struct{}{}
			synctest.Wait()
		}
		must(t, errors.Join(<-done, <-done))
	})
}

func TestAMarkCoversTheLastWriteOfItsOwnFileOnly(t *testing.T) {
	w := watch(t)
	for round := range 2 {
		must(t, w.Sync(w.Append(nil, []byte("record"))))
		file, err := os.OpenFile(w.at.path(round), os.O_WRONLY, 0)
		must(t, err)
		_, err = file.WriteAt([]byte("D"), 2*headerBytes+int64(len("record")))
		must(t, errors.Join(err, file.Close()))
		if records, err := Read(w.at, w.mark); err == nil {
			t.Errorf("damage to file %d passes: %q", round, records)
		}
		must(t, w.Checkpoint(nothing, nil))
		if records, err := Read(w.at, w.mark); err != nil || len(records) > 0 {
			t.Errorf("once emptied, file %d holds %q: %v", round, records, err)
		}
	}
}

func TestAFullFileAsksForACheckpointAndShrinksAfterIt(t *testing.T) {
	w := watch(t)
	must(t, w.Sync(w.Append(nil, make([]byte, 2*fileBytes))))
	if records, err := Read(w.at, w.mark); err != nil || len(records) != 1 || len(w.Due()) == 0 {
		t.Errorf("it holds %d records, and %d checkpoints are due: %v", len(records), len(w.Due()), err)
	}
	must(t, w.Checkpoint(nothing, nil))
	info, err := os.Stat(w.at.path(0))
	must(t, err)
	if records, err := Read(w.at, w.mark); err != nil || len(records) > 0 || info.Size() != fileBytes {
		t.Errorf("it holds %d records in %d bytes: %v", len(records), info.Size(), err)
	}
}
