package witness

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/internal/wire"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARecordOnlyMovesOnAndOutlivesItsProcess(t *testing.T) {
	dir, node := t.TempDir(), strings.Repeat("n", 63)
	for i, step := range []struct{ since, term, index, wantIndex uint64 }{
		{0, 2, 10, 10}, {0, 2, 9, 10}, {0, 1, 50, 10}, {0, 2, 11, 11}, {0, 3, 4, 4}, {7, 1, 2, 2}, {0, 9, 99, 2},
	} {
		f, err := Open(dir)
		must(t, err)
		must(t, f.See(&wire.Witness{Group: "coordinator", Node: node, Directory: node, Since: step.since, Progress: &wire.Progress{Term: step.term, Index: step.index}}))
		must(t, f.Close())
		if records, err := Read(dir); len(records) != 1 || records[0].GetProgress().GetIndex() != step.wantIndex {
			t.Errorf("after step %d the records are %v: %v", i, records, err)
		}
	}
}

func TestADamagedRecordIsDropped(t *testing.T) {
	dir := t.TempDir()
	f, err := Open(dir)
	must(t, err)
	for _, node := range []string{"n1", "n2"} {
		must(t, f.See(&wire.Witness{Group: "g", Node: node, Progress: &wire.Progress{Term: 2}}))
	}
	must(t, f.Close())
	sound, err := os.ReadFile(filepath.Join(dir, fileName))
	must(t, err)
	for at := range slotBytes {
		sound[at] ^= 4
		must(t, os.WriteFile(filepath.Join(dir, fileName), sound, 0o600))
		sound[at] ^= 4
		if records, err := Read(dir); err != nil || records[0] != nil || records[1].GetNode() != "n2" {
			t.Errorf("with byte %d flipped the records are %v: %v", at, records, err)
		}
	}
}

func TestBehind(t *testing.T) {
	seen := &wire.Progress{Term: 5, Voted: true, Index: 10}
	for now, want := range map[*wire.Progress]bool{
		nil:                               true,
		{Term: 4, Voted: true, Index: 99}: true,
		{Term: 5, Index: 99}:              true,
		{Term: 5, Voted: true, Index: 9}:  true,
		{Term: 5, Voted: true, Index: 10}: false,
		{Term: 6}:                         false,
	} {
		if Behind(now, seen) != want || Behind(now, nil) {
			t.Errorf("%v is behind %v: %t, and behind nothing: %t", now, seen, !want, Behind(now, nil))
		}
	}
}

func TestEachReplicaHasARecordOfItsOwnThatIsDirtyUntilItIsSynced(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, fileName), make([]byte, slotBytes+9), 0o600)) // a damaged slot, and a torn one
	subjects := []subject{{"a", "n1"}, {"a", "n2"}, {"b", "n1"}, {"b", ""}}
	for _, step := range []struct {
		record func(*File, *wire.Witness) error
		term   uint64
		voted  bool
	}{{(*File).See, 10, false}, {(*File).See, 10, true}, {(*File).Set, 1, false}} {
		want := func(i int) *wire.Witness {
			return &wire.Witness{Group: subjects[i].group, Node: subjects[i].node, Progress: &wire.Progress{Term: step.term + uint64(i), Voted: step.voted}}
		}
		f, err := Open(dir)
		must(t, err)
		for i := range subjects {
			must(t, errors.Join(f.Sync(), step.record(f, want(i))))
			if !f.Dirty() {
				t.Errorf("%v would not be synced", want(i))
			}
		}
		reopened, err := Open(dir)
		must(t, err)
		for i, each := range subjects {
			if kept, found := f.Of(each.group, each.node), reopened.Of(each.group, each.node); !proto.Equal(kept, want(i)) || !proto.Equal(found, want(i)) {
				t.Errorf("it keeps %v and a start finds %v, want %v", kept, found, want(i))
			}
		}
		must(t, errors.Join(f.Close(), reopened.Close()))
		if step.record(f, &wire.Witness{Group: "c"}) == nil || f.Sync() == nil {
			t.Error("a write or a sync that fails passes")
		}
	}
}
