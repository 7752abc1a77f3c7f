package disks

import (
	"archive/zip"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/faultdisk"
)

var stride = flag.Int("stride", 7, "cut the power at every so many steps of the migration")

// The cuts go from the snapshot that first has rows to the end of their way into the store.
func TestPowerLossAtEachStepOfTheMigration(t *testing.T) {
	archive, err := zip.OpenReader("../compat/testdata/format-1/data.zip")
	must(t, err)
	defer archive.Close()
	c := layOutShards(t, 1, "--cache-size", "64KiB")
	node := c.Nodes[0]
	for step, stored, done := 0, false, false; !done; step += *stride {
		localcluster.Kill(node)
		must(t, errors.Join(os.RemoveAll(node.Dir), os.CopyFS(node.Dir, archive)))
		must(t, filepath.WalkDir(filepath.Dir(node.Dir), func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, replica.SyncDir(path)) }))
		must(t, c.disks[node].CutAt(faultdisk.Moment{From: `^mkdir .*shard-0/snapshots/`,
			Match: `^(create|mkdir|link|rename|remove|sync) .*shard-0/(store|snapshots)`, Skip: step, After: true}))
		c.acknowledged = nil
		must(t, node.Start())
		inStore := strings.Contains(c.writeUntilCut(t, 20<<10, 0), "/store")
		stored, done = stored || inStore, stored && !inStore // it is at the next snapshot
		c.losePower(t, losses(step))
		c.restartWhole(t)
		if result, err := c.Client.Outcome(t.Context(), "declined"); !errors.Is(err, client.ErrCheckFailed) {
			t.Fatalf("a name of the first release: %+v, %v", result, err)
		}
		c.Expect(t, "title", "caf\xe9", "filler/0", "10", "filler/19", "10")
	}
}
