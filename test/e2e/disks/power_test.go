package disks

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/faultdisk"
)

// losses has each step of a sweep lose something else: all, and then a part.
func losses(step int) faultdisk.Loss {
	return faultdisk.Loss{Keep: 0.5 * float64(step%2), Seed: uint64(step)}
}

func TestPowerLossOnEveryNodeLosesNothing(t *testing.T) {
	c := start(t, 3)
	for step := range 2 {
		must(t, c.disks[c.Nodes[0]].CutAt(faultdisk.Moment{Match: `^write .*/journal-`, Skip: 40, After: true}))
		c.writeSome(t, 1, 0)
		c.writeUntilCut(t, 2000, 0) // which spans sectors, and so can tear
		c.losePower(t, losses(step))
		c.restartWhole(t)
	}
}

func TestEntriesOutliveTheJournal(t *testing.T) {
	c := start(t, 1)
	node := c.Nodes[0]
	// Enough to fill both of the journal's files, so that a checkpoint has emptied the first.
	c.writeSome(t, 28, 256<<10)
	c.losePower(t, everything)
	c.restartWhole(t)

	// A start empties them too. The power goes before a vote could sync the logs.
	c.writeSome(t, 3, 0)
	localcluster.Kill(node)
	must(t, c.disks[node].CutAt(faultdisk.Moment{Match: `^sync .*/journal-1$`, After: true}))
	must(t, node.Start())
	c.awaitCut(t)
	c.losePower(t, everything)
	c.restartWhole(t)
}

// A process that is killed leaves writes that the next can read, and that a loss of power still takes.
func TestKillInACheckpointAndThenPowerLoss(t *testing.T) {
	// A scrub makes a checkpoint with no entry behind it. The next start would save that one, and so sync the log.
	c := start(t, 1, "--scrub-interval", "1s")
	node, disk := c.Nodes[0], c.disks[c.Nodes[0]]
	// bbolt syncs its pages, and then the page that makes them count.
	for step := range 2 {
		must(t, disk.CutAt(faultdisk.Moment{Match: `^sync .*shard-0/log\.db$`, Skip: step}))
		c.writeUntilCut(t, 0, time.Second/4)
		must(t, c.disks.Crash(node))
		must(t, disk.CutAt(faultdisk.Moment{Match: `^sync .*/journal-1$`, After: true}))
		must(t, node.Start())
		c.awaitCut(t)
		c.losePower(t, everything)
		c.restartWhole(t)
	}
}

// votes reads the term and the vote from a stopped node's log.
func votes(t *testing.T, node *localcluster.Node) map[string]string {
	t.Helper()
	db, err := bbolt.Open(filepath.Join(node.Dir, "groups", "shard-0", "log.db"), 0, &bbolt.Options{ReadOnly: true})
	must(t, err)
	defer db.Close()
	stored := map[string]string{}
	must(t, db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("conf")).ForEach(func(key, value []byte) error {
			stored[string(key)] = string(value)
			return nil
		})
	}))
	return stored
}

// A node that forgot its vote could give another in the same term, and so elect two leaders.
func TestVoteIsDurableOnceItCounts(t *testing.T) {
	c := start(t, 1)
	c.writeSome(t, 1, 0)
	localcluster.Kill(c.Nodes...)
	before := votes(t, c.Nodes[0])
	c.losePower(t, everything)
	if after := votes(t, c.Nodes[0]); len(before) == 0 || !maps.Equal(before, after) {
		t.Errorf("the node led with %q, and kept %q", before, after)
	}
}

func TestPowerLossAtEachStepOfASnapshot(t *testing.T) {
	// From its folder's creation, through the removal of the one before, to the cut of the log.
	const steps = 21
	c := start(t, 1, "--snapshot-entries", "20")
	c.writeSome(t, 50, 0)
	for step := range steps {
		must(t, c.disks[c.Nodes[0]].CutAt(faultdisk.Moment{From: `^mkdir .*shard-0/snapshots/`,
			Match: `shard-0/snapshots|^sync .*shard-0/log\.db$`, Skip: step, After: true}))
		c.writeUntilCut(t, 0, 0)
		c.losePower(t, losses(step))
		c.restartWhole(t)
	}
}

func TestPowerLossAtEachStepOfStoringRows(t *testing.T) {
	c := start(t, 1, "--snapshot-entries", "20")
	c.writeSome(t, 50, 0)
	// The cut of the log comes last.
	for step, operation := 0, ""; step < 8 || !strings.HasSuffix(operation, "log.db"); step++ {
		must(t, c.disks[c.Nodes[0]].CutAt(faultdisk.Moment{From: `^mkdir .*shard-0/store\.tmp`,
			Match: `^(create|mkdir|link|remove|sync) .*shard-0/(store|log\.db$)`, Skip: step, After: true}))
		operation = c.writeUntilCut(t, 0, 0)
		c.losePower(t, losses(step))
		c.restartWhole(t)
	}
}

// Every start writes a new manifest.
func TestPowerLossAtEachStepOfOpeningAStore(t *testing.T) {
	c := start(t, 1, "--snapshot-entries", "20")
	c.writeSome(t, 50, 0)
	node := c.Nodes[0]
	for step := range 3 * 4 {
		localcluster.Kill(node)
		must(t, c.disks[node].CutAt(faultdisk.Moment{Match: `^(create|remove) .*shard-0/store/(marker|MANIFEST)`, Skip: step % 3, After: true}))
		must(t, node.Start())
		c.awaitCut(t)
		c.losePower(t, faultdisk.Loss{Keep: 0.5, Seed: uint64(step)})
		c.restartWhole(t)
	}
}

func TestPowerLossInACompaction(t *testing.T) {
	c := start(t, 1, "--snapshot-entries", "16")
	for step := range 4 {
		// Only a compaction creates a table in the store itself.
		must(t, c.disks[c.Nodes[0]].CutAt(faultdisk.Moment{From: `^create .*shard-0/store/\d+\.sst`, Match: `^(sync|remove) .*shard-0/store($|/)`, Skip: step, After: true}))
		c.writeUntilCut(t, 0, 0)
		c.losePower(t, losses(step))
		c.restartWhole(t)
	}
}

func TestPowerLossAtEachStepOfABootstrap(t *testing.T) {
	c := layOut(t, 1)
	node, disk := c.Nodes[0], c.disks[c.Nodes[0]]
	// Each start goes on from what the last one left, and gets further.
	for step := 0; !strings.Contains(node.Log(), "serving"); step++ {
		must(t, disk.CutAt(faultdisk.Moment{Match: `^(sync|rename) `, Skip: step}))
		must(t, node.Start())
		c.awaitCut(t)
		c.losePower(t, losses(step))
	}
	c.restartWhole(t)
	c.writeSome(t, 1, 0)
}

// A node acts on a roster only once it has written it down, and must never go back to an earlier one.
func TestIdentityIsDurableOnceItIsReplaced(t *testing.T) {
	c := start(t, 1)
	node := c.Nodes[0]
	c.writeSome(t, 1, 0)
	address, err := c.FreeAddress()
	must(t, err)
	_, err = c.Client.AddMember(t.Context(), "guest", address, api.AddMemberRequest_both)
	must(t, err)
	knowsGuest := func() error {
		identity, err := os.ReadFile(filepath.Join(node.Dir, "identity.json"))
		if err == nil && !strings.Contains(string(identity), `"guest"`) {
			return errors.New("identity.json lacks the latest roster")
		}
		return err
	}
	clustertest.Eventually(t, knowsGuest)
	node.Signal(syscall.SIGTERM) // which lets the rewrite finish
	<-node.Exited()
	c.losePower(t, everything)
	must(t, knowsGuest())
	c.restartWhole(t)
}
