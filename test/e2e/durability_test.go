package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// longerThanRecovery is a deadline that is meant to pass.
const longerThanRecovery = 2500 * time.Millisecond

func within(t *testing.T, d time.Duration) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// pairLoad writes pairs of keys on two shards, and notes what it was told.
type pairLoad struct {
	stop    context.CancelFunc
	writers sync.WaitGroup

	mu   sync.Mutex
	told map[string]error
}

func startPairLoad(t *testing.T, c *client.Client, label string) *pairLoad {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	l := &pairLoad{stop: stop, told: map[string]error{}}
	for writer := range 16 {
		l.writers.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				id := fmt.Sprintf("%s/%d/%d", label, writer, n)
				left, right := accountsFor(id)
				_, err := c.Do(ctx, client.Add(left, 1), client.Add(right, 1))
				l.mu.Lock()
				l.told[id] = err
				l.mu.Unlock()
			}
		})
	}
	return l
}

func (l *pairLoad) awaitMore(t *testing.T, commits int) {
	t.Helper()
	count := func() (n int) {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, err := range l.told {
			if err == nil {
				n++
			}
		}
		return n
	}
	goal := count() + commits
	clustertest.Eventually(t, func() error {
		if n := count(); n < goal {
			return fmt.Errorf("%d of %d commits", n, goal)
		}
		return nil
	})
}

func (l *pairLoad) end() {
	l.stop()
	l.writers.Wait()
}

// flawless ends the load, and fails the test if any request had failed by then.
func (l *pairLoad) flawless(t *testing.T) {
	t.Helper()
	l.mu.Lock()
	for id, err := range l.told {
		if err != nil {
			t.Errorf("%s failed: %v", id, err)
		}
	}
	l.mu.Unlock()
	l.end()
}

// verify holds the data to the answers: whole if committed, absent if refused, and never half or twice.
func (l *pairLoad) verify(t *testing.T, c clustertest.Cluster) {
	t.Helper()
	c.Settle(t)
	values := map[string]string{}
	for page, err := range c.Client.Scan(t.Context(), "") {
		must(t, err)
		for _, read := range page.Reads {
			values[read.Key] = read.Value
		}
	}
	for id, err := range l.told {
		left, right := accountsFor(id)
		whole, absent := values[left] == "1" && values[right] == "1", values[left] == "" && values[right] == ""
		if ok := whole && (err == nil || errors.Is(err, client.ErrUnknown)) || absent && err != nil; !ok {
			t.Errorf("%s was told %v, and its keys are %q and %q", id, err, values[left], values[right])
		}
	}
}

func TestKillOfEveryNodeLosesNothing(t *testing.T) {
	clustertest.Parallel(t)
	for _, nodes := range []int{1, 3, 5} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			c := clustertest.Start(t, nodes, "--snapshot-entries", "32")
			for round := range 2 {
				load := startPairLoad(t, c.Client, fmt.Sprint(round))
				load.awaitMore(t, 300)
				localcluster.Kill(c.Nodes...)
				load.end()
				c.Revive(t)
				load.verify(t, c)
			}
			clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
		})
	}
}

func TestWithoutAMajorityWritesEndUnknown(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	c.Do(t, client.Put("alice", "100"))
	localcluster.Kill(c.Nodes[1:]...)

	ops := []client.Op{client.Add("alice", -30), client.Add("bob", 30)}
	if _, err := c.Client.DoNamed(within(t, time.Second), "across", ops...); !errors.Is(err, client.ErrUnknown) {
		t.Errorf("a write across shards ended with %v, want unknown", err)
	}
	if _, err := c.Client.Do(within(t, time.Second), client.Put("carol", "1")); !errors.Is(err, client.ErrUnknown) {
		t.Errorf("a write to one shard ended with %v, want unknown", err)
	}
	if read, err := c.Client.Get(within(t, time.Second), "alice"); !errors.Is(err, client.ErrUnavailable) {
		t.Errorf("a read gave %+v, %v; want it unavailable", read, err)
	}
	status, err := c.Client.Status(within(t, api.DefaultTimeout))
	must(t, err)
	for _, group := range status.GetGroups() {
		if group.GetLeader() != "" {
			t.Errorf("%s claims the leader %s", group.GetName(), group.GetLeader())
		}
	}

	c.Revive(t)
	_, err = c.Client.DoNamed(t.Context(), "across", ops...)
	must(t, err)
	c.Expect(t, "alice", "70", "bob", "30")
}

// TestFormerLeaderCatchesUpFromASnapshot pauses a leader with entries in flight
// until the others have cut their logs, and then makes the cluster depend on it.
func TestFormerLeaderCatchesUpFromASnapshot(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3, "--snapshot-entries", "16", "--log-level", "debug")
	laggard := c.LeaderOf(t, route.Coordinator)
	load := startPairLoad(t, clustertest.Connect(t, append([]*localcluster.Node{laggard}, c.Others(laggard)...)...), "load")
	load.awaitMore(t, 100)
	laggard.Signal(syscall.SIGSTOP)
	load.awaitMore(t, 1500)
	laggard.Signal(syscall.SIGCONT)
	load.end()
	clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
	if !strings.Contains(laggard.Log(), "Installed remote snapshot") {
		t.Error("it caught up without a snapshot, so this tested nothing")
	}

	localcluster.Kill(laggard, c.Others(laggard)[0])
	must(t, laggard.Start())
	load.verify(t, c)
}

func TestFullDiskStopsTheNodeUntilThereIsRoom(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	victim := c.LeaderOf(t, route.Coordinator)
	load := startPairLoad(t, c.Client, "load")
	load.awaitMore(t, 50)
	must(t, victim.FillDisk(t.Context()))
	await(t, "the node to stop", victim.Exited())
	if words := victim.LastWords(); !strings.Contains(words, "no space left on device") || !strings.Contains(words, "make room") {
		t.Errorf("it stopped with %q", words)
	}
	load.awaitMore(t, 50)
	load.end()
	c.Revive(t)
	load.verify(t, c)
	clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
}

func TestDamagedDataIsRefused(t *testing.T) {
	clustertest.Parallel(t)
	flip := func(word string) func([]byte) []byte {
		return func(b []byte) []byte { return []byte(strings.ReplaceAll(string(b), word, strings.ToUpper(word))) }
	}
	damages := map[string]struct {
		pattern string
		damage  func([]byte) []byte
		want    string
	}{
		"a flipped value in the log":     {"groups/shard-0/log.db", flip("precious"), "checksum"},
		"a flipped value in the journal": {"groups/journal-?", flip("recent"), "checksum"},
		"a cut journal":                  {"groups/journal-1", func(b []byte) []byte { return b[:len(b)/2] }, "cut short"},
		"a cut log":                      {"groups/shard-0/log.db", func(b []byte) []byte { return b[:3*os.Getpagesize()] }, "cut short"},
		"an overwritten log":             {"groups/shard-0/log.db", func(b []byte) []byte { clear(b[2*os.Getpagesize():]); return b }, "overwritten"},
		"a flipped header of the log":    {"groups/shard-0/log.db", func(b []byte) []byte { b[os.Getpagesize()+64]++; return b }, "checksum"},
		"a flipped value in a snapshot":  {"groups/shard-0/snapshots/*/state.bin", func(b []byte) []byte { b[len(b)/2]++; return b }, "snapshot"},
		"a cut snapshot header":          {"groups/shard-0/snapshots/*/meta.json", func(b []byte) []byte { return b[:len(b)/2] }, "damaged"},
		"an emptied log":                 {"groups/shard-0/log.db", func([]byte) []byte { return nil }, "missing or empty"},
		"a cut snapshot":                 {"groups/shard-0/snapshots/*/state.bin", func(b []byte) []byte { return b[:len(b)/2] }, "snapshot"},
		"a newer format":                 {"identity.json", func([]byte) []byte { return []byte(`{"format": 99, "novelty": 1}`) }, "run a newer one"},
	}
	for name, each := range damages {
		t.Run(name, func(t *testing.T) {
			c := clustertest.Start(t, 1, "--shards", "1", "--snapshot-entries", "32")
			node := c.Nodes[0]
			node.Args = append(node.Args, "--snapshot-entries", "10000") // for its next start
			for i := range 32 {
				c.Do(t, client.Put(fmt.Sprint(i), "filler"))
			}
			var files []string
			clustertest.Eventually(t, func() (err error) {
				if files, err = filepath.Glob(filepath.Join(node.Dir, each.pattern)); len(files) != 1+strings.Count(each.pattern, "?") || strings.Contains(files[0], ".tmp") {
					return errors.Join(err, fmt.Errorf("%s matches %v", each.pattern, files))
				}
				return nil
			})
			c.Do(t, client.Put("key", "precious"))
			localcluster.Kill(node)
			c.Revive(t) // which moves that write from the journal to the log
			c.Do(t, client.Put("other", "recent"))
			c.Do(t, client.Put("other", "a write that was under way may be torn, but not the one before"))
			localcluster.Kill(node)
			// The journal's two files take turns, so either may have the value.
			// A kill can leave an old snapshot beside the latest, and only the latest is read.
			files, _ = filepath.Glob(filepath.Join(node.Dir, each.pattern))
			hit := false
			for _, file := range slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, ".tmp") }) {
				data, err := os.ReadFile(file)
				must(t, err)
				damaged := each.damage(slices.Clone(data))
				must(t, os.WriteFile(file, damaged, 0o600))
				hit = hit || !slices.Equal(damaged, data)
			}
			if !hit {
				t.Fatalf("there is nothing to damage in %v", files)
			}
			refuses(t, node, each.want)
			if words := node.LastWords(); !strings.Contains(words, "decree member replace n1") && !strings.Contains(words, "run a newer one") {
				t.Errorf("no way out is named in %q", words)
			}
		})
	}
}
