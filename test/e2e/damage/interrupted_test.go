package damage

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestALogThatIsEmptiedWhileItsNodeRunsIsRepaired(t *testing.T) {
	c := start(t, 3, "--scrub-interval", "1s")
	victim := c.Nodes[0]
	c.Do(t, client.Put("key", "value"))
	must(t, os.Truncate(filepath.Join(victim.Dir, "groups/shard-0/log.db"), 0))
	clustertest.Eventually(t, func() error { // it exits if another call was in bbolt just then
		if strings.Contains(victim.Log(), "repairing") {
			return nil
		}
		return errors.Join(victim.Revive(), errors.New("it is not repairing itself"))
	})
	awaitRepair(t, c, victim)
}

// A crash has come after the logs were deleted, and before the new identity was written.
func TestTheRepairOfAnIdentityGoesOnAfterACrash(t *testing.T) {
	c := start(t, 3)
	victim := c.Nodes[0]
	stop(victim)
	flip(t, victim, "identity.json", `"shard-`)
	must(t, errors.Join(os.WriteFile(filepath.Join(victim.Dir, "damaged"), []byte("a cause"), 0o600), os.RemoveAll(filepath.Join(victim.Dir, "groups"))))
	must(t, victim.Start())
	awaitRepair(t, c, victim)
}
