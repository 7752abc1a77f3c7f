package damage

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/client"
)

func TestALogThatIsEmptiedWhileItsNodeRunsIsRepaired(t *testing.T) {
	c := start(t, 3, "--scrub-interval", "1s")
	victim := c.Nodes[0]
	c.Do(t, client.Put("key", "value"))
	must(t, os.Truncate(filepath.Join(victim.Dir, "groups/shard-0/log.db"), 0))
	for deadline := time.Now().Add(15 * time.Second); !strings.Contains(victim.Log(), "data is damaged"); <-time.After(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it has not said that its data is damaged")
		}
	}
	awaitRepair(t, c, victim)
}

// A crash has come after the logs were deleted, and before the new identity was written.
func TestTheRepairOfAnIdentityGoesOnAfterACrash(t *testing.T) {
	c := start(t, 3)
	victim := c.Nodes[0]
	stop(victim)
	flip(t, victim, "identity.json", `"shard-`)
	must(t, os.RemoveAll(filepath.Join(victim.Dir, "groups")))
	must(t, victim.Start())
	for !strings.Contains(victim.Log(), "repairing") {
		select {
		case <-victim.Exited():
			t.Fatalf("it stopped with %q", victim.LastWords())
		case <-time.After(50 * time.Millisecond):
		}
	}
	awaitRepair(t, c, victim)
}
