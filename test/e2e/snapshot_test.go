package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func expectAt(t *testing.T, c *client.Client, at, want string) {
	t.Helper()
	result, err := c.DoAt(t.Context(), at, client.Scan("past/"))
	got := ""
	for _, read := range result.Reads {
		got += fmt.Sprintf("%s=%s ", read.Key, read.Value)
	}
	if err != nil || got != want {
		t.Errorf("at %s it reads %q, %v; want %q", at, got, err, want)
	}
}

func TestASnapshotOutlivesACrashAndEndsWithItsRetention(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3, "--snapshot-entries", "16")
	first := c.Do(t, client.Put("past/a", "1"), client.Put("past/b", "1")).At
	for range 300 { // so that the old values are on the disk
		c.Do(t, client.Put("past/a", string(make([]byte, 100))))
	}
	c.Do(t, client.Put("past/a", "2"), client.Delete("past/b"), client.Put("past/c", "2"))
	second, err := c.Client.TakeSnapshot(t.Context())
	must(t, err)
	localcluster.Kill(c.Nodes...)
	c.Revive(t)
	c.Do(t, client.Put("past/d", "3"))
	c.Do(t, client.Delete("past/c"))
	expectAt(t, c.Client, first, "past/a=1 past/b=1 ")
	expectAt(t, c.Client, second, "past/a=2 past/c=2 ")
	decree(t, c, 0, "^1\n$", "get", "--at", first, "past/b")
	decree(t, c, 0, "^past/a\t2\npast/c\t2\n$", "scan", "--at", second, "past/")
	decree(t, c, 0, "^past/b\t1\n$", "query", "--at", first, "check past/a = 1", "scan past/ after past/a")
	decree(t, c, 0, `^\{"at":"[0-9a-f]{16}-[0-9a-f]{8}"\}\n$`, "--json", "snapshot")
	decree(t, c, 0, `"at":"[0-9a-f]{16}-`, "--json", "put", "other", "1")
	decree(t, c, 0, "^kept for 10m0s\n$", "snapshot", "keep", second)
	decree(t, c, 1, "not one that this cluster has given out", "get", "--at", "1"+first[1:], "past/b")
	decree(t, c, 2, "it is empty", "scan", "--at", "", "past/")

	restored := clustertest.New(t, 1)
	restored.Restore(t, c.Backup(t))
	if _, err := restored.Client.DoAt(t.Context(), first, client.Get("past/a")); !errors.Is(err, client.ErrInvalid) {
		t.Errorf("a restored cluster takes the old one's timestamp: %v", err)
	}
	at, err := restored.Client.TakeSnapshot(t.Context())
	must(t, err)
	restored.Do(t, client.Delete("past/a"))
	expectAt(t, restored.Client, at, "past/a=2 past/d=3 ")

	// A view keeps its snapshot, and with it the later ones. Another cluster's times it.
	for _, each := range []clustertest.Cluster{restored, c} {
		_, err = each.Client.SetConfig(t.Context(), "snapshot-retention", "2s")
		must(t, err)
	}
	must(t, c.Client.View(t.Context(), func(v *client.View) error {
		c.Do(t, client.Delete("past/a"))
		for range 2 {
			unkept, err := restored.Client.TakeSnapshot(t.Context())
			must(t, err)
			clustertest.Eventually(t, func() error {
				if _, err := restored.Client.DoAt(t.Context(), unkept, client.Get("past/a")); !errors.Is(err, client.ErrSnapshotTooOld) {
					return fmt.Errorf("a snapshot that nobody keeps gives %w", err)
				}
				return nil
			})
		}
		expectAt(t, c.Client, v.At(), "past/a=2 past/d=3 ")
		return nil
	}))
	clustertest.Eventually(t, func() error {
		status, err := c.Client.Status(t.Context())
		for _, group := range status.GetGroups() {
			if group.GetHistoryBytes() > 0 {
				return fmt.Errorf("%v still has a history", group)
			}
		}
		return err
	})
	if _, err := c.Client.DoAt(t.Context(), first, client.Get("past/b")); !errors.Is(err, client.ErrSnapshotTooOld) {
		t.Errorf("past its retention it gives %v", err)
	}
	decree(t, c, 1, "the snapshot is too old", "scan", "--at", second, "past/")
	decree(t, c, 1, "the snapshot is too old", "snapshot", "keep", first)
}
