package witness

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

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
