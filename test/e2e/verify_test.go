package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestABackupIsVerifiedWithoutACluster(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--shards", "2")
	decree(t, c, 0, `^committed`, "txn", "put alice 1", "put bob 2")
	c.Settle(t) // a branch that is still prepared is in the backup, but its keys are not counted
	sound := c.Backup(t)
	localcluster.Kill(c.Nodes...)

	decree(t, c, 0, `is sound: .* with 2 keys and 1 idempotency keys`, "backup", "verify", sound)
	decree(t, c, 0, `"keys":[1-9]\d*,"names":[1-9]`, "--json", "backup", "verify", "compat/testdata/format-1/backup")
	data, err := os.ReadFile(sound)
	must(t, err)
	cut := filepath.Join(t.TempDir(), "cut")
	decree(t, c, 1, `no such file`, "backup", "verify", cut)
	must(t, os.WriteFile(cut, data[:len(data)-1], 0o600))
	decree(t, c, 1, `cut short`, "backup", "verify", cut)
	decree(t, c, 2, `decree: `, "backup", "verify")
}
