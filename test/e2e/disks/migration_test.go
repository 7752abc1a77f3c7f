package disks

import (
	"archive/zip"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/test/rig/faultdisk"
)

var stride = flag.Int("stride", 4, "cut the power at every so many steps of the migration")

// The cuts go from the snapshot that first has rows to the end of their way into the store.
func TestPowerLossAtEachStepOfTheMigration(t *testing.T) {
	archive, err := zip.OpenReader("../compat/testdata/format-1/data.zip")
	must(t, err)
	defer archive.Close()
	c := layOutShards(t, 1, "--snapshot-entries", "16", "--cache-size", "64KiB")
	node := c.Nodes[0]
	must(t, os.CopyFS(node.Dir, archive))
	must(t, filepath.WalkDir(filepath.Dir(node.Dir), func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, replica.SyncDir(path)) }))
	// Each start goes on from what the last one left, and gets further.
	for step := 0; step <= 52; step += *stride {
		must(t, c.disks[node].CutAt(faultdisk.Moment{From: `^mkdir .*/store\.tmp`, Match: `^(create|mkdir|link|rename|remove|sync) .*/store`, Skip: step, After: true}))
		must(t, node.Start())
		c.writeUntilCut(t, 20<<10, 0)
		c.losePower(t, losses(step / *stride))
	}
	c.restartWhole(t)
	if result, err := c.Client.Outcome(t.Context(), "declined"); !errors.Is(err, client.ErrCheckFailed) {
		t.Errorf("a name of the first release: %+v, %v", result, err)
	}
	c.Expect(t, "title", "caf\xe9", "filler/0", "10", "filler/19", "10")
	stores, _ := filepath.Glob(filepath.Join(node.Dir, "groups/*/store/*.sst"))
	if len(stores) == 0 {
		t.Error("no rows are on disk")
	}
}
