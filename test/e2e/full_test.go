package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// awaitHealth waits for a pattern in the body of /health, which has to say that the node is ready throughout.
func awaitHealth(t *testing.T, node *localcluster.Node, pattern string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		code, text, err := fetch(t.Context(), node, http.MethodGet, "/health", nil)
		if code != http.StatusOK || !regexp.MustCompile(pattern).MatchString(text) {
			return errors.Join(err, fmt.Errorf("/health answers %d %q, want %s", code, text, pattern))
		}
		return nil
	})
}

const noWarning = `^ready\n$`

// expectStillWorking does what a full cluster must not refuse. The name "early" has committed.
func expectStillWorking(t *testing.T, c clustertest.Cluster, open *client.Transaction) {
	t.Helper()
	decree(t, c, 0, `^committed txn-`, "delete", "spare")
	decree(t, c, 0, `^committed early`, "outcome", "early")
	decree(t, c, 0, `^committed early \(replayed\)`, "put", "--name", "early", "spare", "1")
	decree(t, c, 0, `(?m)^aborted unwanted`, "abort", "unwanted")
	decree(t, c, 3, `^aborted unwanted`, "outcome", "unwanted")
	decree(t, c, 0, `^24h`, "config", "get", "name-retention")
	_, err := open.Commit(t.Context())
	must(t, err)
	c.Expect(t, "spare", "", "promised", "1")
	c.Backup(t)
}

// beforeFull commits "early", and leaves a transaction prepared.
func beforeFull(t *testing.T, c clustertest.Cluster) *client.Transaction {
	t.Helper()
	decree(t, c, 0, `^committed`, "put", "--name", "early", "spare", "1")
	open, err := c.Client.Begin(t.Context(), client.BeginOptions{Name: "open", Timeout: clustertest.Patience})
	must(t, err)
	_, err = open.Prepare(t.Context(), client.Put("promised", "1"))
	must(t, err)
	return open
}

func TestAClusterFullOfKeysWarnsFirstAndCanBeFreed(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--shards", "1", "--quota", "1MiB")
	node, open := c.Nodes[0], beforeFull(t, c)
	put := func(key string, size int) error {
		_, err := c.Client.Do(t.Context(), client.Put(key, strings.Repeat("x", size)))
		return err
	}
	// Growth shows only against an earlier measurement.
	clustertest.Eventually(t, func() error {
		if status, err := c.Client.Status(t.Context()); err != nil || status.GetGroups()[1].GetQuotaBytes() == 0 || len(status.GetDisks()) == 0 {
			return errors.Join(err, errors.New("the node has not measured yet"))
		}
		return nil
	})
	awaitHealth(t, node, noWarning)
	must(t, put("most", 850<<10))
	const warning = `warning: shard-0 has used 85. KiB of 1.0 MiB, and is full in \d+ seconds? at the present rate`
	awaitHealth(t, node, warning)
	decree(t, c, 0, warning, "status")
	if left := metric(t, node, `decree_group_left_seconds{group="shard-0"}`); left > 60 || metric(t, node, "decree_group_full") != 0 {
		t.Errorf("the metrics give it %v seconds, or call it full", left)
	}

	for i, size := 0, 128<<10; size >= 1<<10; i++ {
		if err := put(fmt.Sprint(i), size); errors.Is(err, client.ErrFull) {
			size /= 2
		} else {
			must(t, err)
		}
	}
	awaitHealth(t, node, "warning: shard-0 is full")
	if metric(t, node, `decree_group_full{group="shard-0"}`) != 1 {
		t.Error("the metrics do not call it full")
	}
	expectStillWorking(t, c, open)

	decree(t, c, 0, `^committed`, "delete", "most")
	must(t, put("again", 800<<10))
	if err := put("more", 800<<10); !errors.Is(err, client.ErrFull) {
		t.Fatalf("got %v, want a full shard", err)
	}
	decree(t, c, 0, `(?m)^quota +none`, "config", "set", "quota", "none")
	must(t, put("more", 800<<10))
	decree(t, c, 0, `MiB\nin doubt: 0\n\z`, "status")
	if _, text, err := fetch(t.Context(), node, http.MethodGet, "/metrics", nil); err != nil || strings.Contains(text, "decree_group_quota_bytes") {
		t.Errorf("the metrics still have a quota, or fail: %v", err)
	}
}

func TestAClusterFullOfNamesCanBeFreed(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--shards", "1", "--quota", "256KiB")
	node, open := c.Nodes[0], beforeFull(t, c)
	count := 0
	consume := func() error {
		_, err := c.Client.TransactNamed(t.Context(), fmt.Sprint("order-", count), responding(strings.Repeat("x", 16<<10)))
		if err == nil {
			count++
		}
		return err
	}
	fill := func() {
		t.Helper()
		err := consume()
		for err == nil {
			err = consume()
		}
		if !errors.Is(err, client.ErrUnknown) || !strings.Contains(err.Error(), "the coordinator is full") {
			t.Fatalf("got %v, want a full coordinator that leaves the name free", err)
		}
	}
	for range 13 {
		must(t, consume())
	}
	awaitHealth(t, node, "warning: coordinator has used 2.. KiB of 256 KiB")
	fill()
	awaitHealth(t, node, "warning: coordinator is full")
	if names := metric(t, node, "decree_names"); int(names) != count+1 {
		t.Errorf("the metrics count %v names of %d", names, count+1)
	}
	expectStillWorking(t, c, open)

	decree(t, c, 0, `(?m)^quota +512KiB`, "config", "set", "quota", "512KiB")
	must(t, consume())
	fill()
	decree(t, c, 0, `(?m)^name-retention +1s`, "config", "set", "name-retention", "1s")
	clustertest.Eventually(t, consume)
	decree(t, c, 4, `^unknown order-0`, "outcome", "order-0")
	awaitHealth(t, node, noWarning)
}

func TestAClusterShortOfDiskCanBeFreed(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3, "--shards", "1")
	open := beforeFull(t, c)
	decree(t, c, 0, `(?m)^disk-reserve +1000000TiB`, "config", "set", "disk-reserve", "1000000TiB")
	if _, err := c.Client.Do(t.Context(), client.Put("new", "1")); !errors.Is(err, client.ErrFull) {
		t.Fatalf("got %v, want a full shard", err)
	}
	decree(t, c, 4, `short of disk`, "put", "--name", "later", "new", "1")
	decree(t, c, 0, `(?s)warning: coordinator is full.*warning: shard-0 is full.*warning: n3 is short of disk`, "status")
	awaitHealth(t, c.Nodes[1], "warning: n1 is short of disk")
	if node := c.Nodes[2]; metric(t, node, "decree_group_full") != 2 || metric(t, node, "decree_disk_free_bytes") >= metric(t, node, "decree_disk_reserve_bytes") {
		t.Error("the metrics do not show it")
	}
	expectStillWorking(t, c, open)

	// A node that is down while it is short must not keep the others from going on.
	localcluster.Kill(c.LeaderOf(t, "shard-0"))
	_, err := c.Client.SetConfig(t.Context(), "disk-reserve", "auto")
	must(t, err)
	decree(t, c, 0, `^committed later on`, "put", "--name", "later", "new", "1")
	for _, node := range c.Nodes {
		if node.Running() {
			awaitHealth(t, node, noWarning)
		}
	}
}

func TestSettingsSurviveARestartAndARestore(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--shards", "1", "--quota", "1MiB")
	first, err := c.Client.TransactNamed(t.Context(), "order", responding("17"))
	must(t, err)
	for key, value := range map[string]string{"quota": "3MiB", "name-retention": "30d", "disk-reserve": "2MiB"} {
		decree(t, c, 0, `^KEY`, "config", "set", key, value)
	}
	const settings = `(?m)^quota +3MiB .*\nname-retention +720h0m0s .*\nsnapshot-retention +10m0s .*\ndisk-reserve +2MiB `
	localcluster.Kill(c.Nodes...)
	c.Revive(t)
	decree(t, c, 0, settings, "config", "get")
	awaitLog(t, c.Nodes[0], "a flag counts only at bootstrap")

	backup := c.Backup(t)
	localcluster.Kill(c.Nodes...)
	restored := clustertest.New(t, 1)
	restored.Restore(t, backup)
	decree(t, restored, 0, settings, "config", "get")
	decree(t, restored, 0, `shard-0 .* of 3.0 MiB`, "status")
	expectFirstAnswer(t, restored.Client, first)
	decree(t, restored, 0, `^KEY`, "config", "set", "quota", "4MiB")
	decree(t, restored, 0, `shard-0 .* of 4.0 MiB`, "status")
}
