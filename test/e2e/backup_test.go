package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/observe/load"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestABackupUnderLoadIsOneMoment(t *testing.T) {
	clustertest.Parallel(t)
	const accounts = 200
	c := clustertest.Start(t, 3)
	bank, err := load.NewBank(t.Context(), c.Client, accounts)
	must(t, err)
	must(t, bank.Open(t.Context()))
	deposit := client.Add("deposits", 1)
	_, err = c.Client.DoNamed(t.Context(), "deposit-1", deposit)
	must(t, err)
	// These make one group's snapshot several pieces long.
	for i := range 3 {
		c.Do(t, client.Put(fmt.Sprint("{large}", i), strings.Repeat("x", 900<<10)))
	}

	transfers, pairs := load.Start(t.Context(), 32, bank.Transfer), startPairLoad(t, c.Client, "load")
	// Each of these writes is to one shard, and begins after the one before has ended.
	var chain sync.WaitGroup
	done := make(chan struct{})
	chain.Go(func() {
		for n := 0; ; n++ {
			select {
			case <-done:
				return
			default:
			}
			if _, err := c.Client.Do(t.Context(), client.Add([]string{"alice", "bob"}[n%2], 1)); err != nil {
				t.Error(err)
			}
		}
	})
	var backups []string
	for range 4 {
		pairs.awaitMore(t, 100)
		backups = append(backups, c.Backup(t))
	}
	close(done)
	chain.Wait()
	transfers.Stop()
	pairs.flawless(t)
	localcluster.Kill(c.Nodes...)

	for i, backup := range backups {
		restored := clustertest.New(t, []int{3, 1, 1, 1}[i])
		restored.Restore(t, backup)
		restored.Settle(t)
		var balances []string
		for _, read := range restored.Do(t, client.Scan(bank.Prefix)).Reads {
			balances = append(balances, read.Value)
		}
		must(t, load.AddsUp(balances, accounts))
		reads := restored.Do(t, client.Get("alice"), client.Get("bob")).Reads
		first, _ := strconv.Atoi(reads[0].Value)
		if second, _ := strconv.Atoi(reads[1].Value); first == 0 || first != second && first != second+1 {
			t.Errorf("the counts %d and %d were never so together", first, second)
		}
		if result, err := restored.Client.DoNamed(t.Context(), "deposit-1", deposit); err != nil || !result.Replayed {
			t.Errorf("the name gave %+v, %v", result, err)
		}
		if i == len(backups)-1 {
			growRestored(t, restored)
		}
		localcluster.Kill(restored.Nodes...)
	}
}

// growRestored passes the data on twice, so that a newcomer gets it from one who got it.
func growRestored(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	for range 2 {
		old := c.Nodes[len(c.Nodes)-1]
		added, err := c.Grow(1)
		must(t, err)
		c.Client = clustertest.Connect(t, old, added[0])
		invite(t, c, added...)
		c.AwaitMembers(t, old.Name, added[0].Name)
		dismiss(t, c, old)
		c.Expect(t, "deposits", "1")
	}
}

func TestWrongRestoresAreRefused(t *testing.T) {
	clustertest.Parallel(t)
	old := clustertest.Start(t, 1)
	old.Do(t, client.Put("alice", "precious"))
	first := old.Backup(t)
	old.Do(t, client.Put("alice", "later"))
	second := old.Backup(t)
	data, err := os.ReadFile(first)
	must(t, err)
	localcluster.Kill(old.Nodes...)

	c := clustertest.New(t, 3)
	restore := func(node *localcluster.Node, from string, more ...string) (string, error) {
		args := append(append([]string{"restore", "--from", from}, node.Args...), more...)
		output, err := exec.CommandContext(t.Context(), node.Binary, args...).CombinedOutput()
		return string(output), err
	}
	refused := func(want, from string, more ...string) {
		t.Helper()
		if output, err := restore(c.Nodes[0], from, more...); err == nil || !strings.Contains(output, want) {
			t.Errorf("got %v: %s, want %q", err, output, want)
		}
	}
	damaged := filepath.Join(t.TempDir(), "damaged")
	for _, each := range []struct {
		data []byte
		want string
	}{
		{nil, "not a backup"}, {data[:20], "cut short"}, {data[:len(data)-1], "cut short"},
		{bytes.Replace(data, []byte("precious"), []byte("Precious"), 1), "use another copy"},
		{bytes.Replace(data, []byte("backup 2"), []byte("backup 3"), 1), "run a newer one"},
	} {
		must(t, os.WriteFile(damaged, each.data, 0o600))
		refused(each.want, damaged)
	}
	refused("the backup has 4", first, "--shards", "8")
	if _, err := os.Stat(c.Nodes[0].Dir); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a restore that was refused has made its directory: %v", err)
	}
	refused("restore into an empty one", first, "--data", old.Nodes[0].Dir)

	for i, from := range []string{first, second} {
		_, err := restore(c.Nodes[i], from)
		must(t, err)
	}
	must(t, c.Nodes[0].Start())
	awaitLog(t, c.Nodes[0], "waiting to bootstrap")
	refuses(t, c.Nodes[1], "the restored backup is")
	refuses(t, c.Nodes[2], "the restored backup is none here")
	localcluster.Kill(c.Nodes...)
	c.Restore(t, first)
	c.Expect(t, "alice", "precious")
}
