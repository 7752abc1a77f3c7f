package damage

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc64"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

var must = clustertest.Must

func start(t *testing.T, nodes int, args ...string) clustertest.Cluster {
	t.Helper()
	clustertest.Parallel(t)
	c := clustertest.Start(t, nodes, append([]string{"--shards", "1", "--snapshot-entries", "16"}, args...)...)
	// A founder announces its address a moment after its start. Only that tells who it is once its identity is lost.
	clustertest.Eventually(t, func() error {
		members, err := c.Client.Members(t.Context())
		for _, member := range members.GetMembers() {
			if nodes > 1 && member.GetAddress() == "" {
				return fmt.Errorf("%s has no address yet", member.GetName())
			}
		}
		return err
	})
	return c
}

// fill writes until a node has a snapshot of the shard with one of these writes. An older one may hold other rows only.
func fill(t *testing.T, c clustertest.Cluster, node *localcluster.Node) {
	t.Helper()
	mark := rand.Text()
	clustertest.Eventually(t, func() error {
		c.Do(t, client.Put("filler", "precious"), client.Put("mark", mark))
		files, _ := filepath.Glob(filepath.Join(node.Dir, "groups/shard-0/snapshots/*[0-9]/state.bin"))
		for _, file := range files {
			if data, _ := os.ReadFile(file); bytes.Contains(data, []byte(mark)) {
				return nil
			}
		}
		return errors.New("there is no such snapshot")
	})
}

// flip changes a bit behind every occurrence of a text, in place, and reports whether there was one.
func flip(t *testing.T, node *localcluster.Node, pattern, text string) (found bool) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(node.Dir, pattern))
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		for at := 0; bytes.Contains(data[at:], []byte(text)); found = true {
			at += bytes.Index(data[at:], []byte(text)) + len(text)
			_, err = file.WriteAt([]byte{data[at] ^ 1}, int64(at))
			must(t, err)
		}
		must(t, file.Close())
	}
	return found
}

func awaitLog(t *testing.T, node *localcluster.Node, text string) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if !strings.Contains(node.Log(), text) {
			return fmt.Errorf("%s has not logged %q", node.Name, text)
		}
		return nil
	})
}

// refusal starts a node, and returns the words with which it stops.
func refusal(t *testing.T, node *localcluster.Node) string {
	t.Helper()
	must(t, node.Start())
	select {
	case <-node.Exited():
	case <-clustertest.Context(t).Done():
		t.Fatalf("%s has not stopped", node.Name)
	}
	return node.LastWords()
}

// awaitRepair also fails the test if any node has stopped.
func awaitRepair(t *testing.T, c clustertest.Cluster, node *localcluster.Node) {
	t.Helper()
	awaitLog(t, node, "repairing")
	c.AwaitMembers(t, "n1", "n2", "n3")
	clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
}

func stop(node *localcluster.Node) {
	node.Signal(syscall.SIGTERM)
	<-node.Exited()
}

func verify(t *testing.T, node *localcluster.Node) (string, error) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), node.Binary, "verify", "--data", node.Dir).CombinedOutput()
	return string(output), err
}

func TestANodeRepairsEachKindOfFileFromItsPeers(t *testing.T) {
	c := start(t, 3)
	victim := c.Nodes[0]
	if output, err := verify(t, victim); err == nil || !strings.Contains(output, "stop the node first") {
		t.Errorf("verify of a running node: %v: %s", err, output)
	}
	for i, each := range []struct{ pattern, behind string }{
		{"identity.json", `"shard-`},
		{"groups/shard-0/log.db", "\xa4Term"},
		{"groups/shard-0/snapshots/*/meta.json", `"Index":`},
		{"groups/shard-0/snapshots/*/state.bin", "precio"},
		{"groups/shard-0/store/*.sst", "precio"},
		{"groups/journal-?", "recen"},
	} {
		fill(t, c, victim)
		// With no more snapshots, the next write stays in its journal.
		usual := victim.Args
		localcluster.Kill(victim)
		victim.Args = append(slices.Clone(usual), "--snapshot-entries", "10000")
		must(t, victim.Start())
		for _, value := range []string{"caught up", fmt.Sprint("recent ", i), fmt.Sprint("recent ", i)} {
			c.Do(t, client.Put("round", value))
			clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
		}
		localcluster.Kill(victim)
		victim.Args = usual
		if output, err := verify(t, victim); err != nil || !strings.Contains(output, "is sound") {
			t.Fatalf("verify before the damage: %v: %s", err, output)
		}
		if !flip(t, victim, each.pattern, each.behind) {
			t.Fatalf("%s has no %q", each.pattern, each.behind)
		}
		if output, err := verify(t, victim); err == nil || !strings.Contains(output, "damaged") {
			t.Errorf("verify with %s damaged: %v: %s", each.pattern, err, output)
		}
		must(t, victim.Start())
		awaitRepair(t, c, victim)
		c.Expect(t, "filler", "precious", "round", fmt.Sprint("recent ", i))
	}
}

func TestEveryBitOfTheIdentityCounts(t *testing.T) {
	c := start(t, 1)
	node, path := c.Nodes[0], filepath.Join(c.Nodes[0].Dir, "identity.json")
	c.Do(t, client.Put("key", "value"))
	stop(node)
	sound, err := os.ReadFile(path)
	must(t, err)
	for at := 0; at < len(sound); at += 1 + at/4 {
		damaged := bytes.Clone(sound)
		damaged[at] ^= 1 << (at % 8)
		must(t, os.WriteFile(path, damaged, 0o600))
		if words := refusal(t, node); !strings.Contains(words, "identity.json is damaged") {
			t.Errorf("with byte %d flipped it stopped with %q", at, words)
		}
	}
	must(t, os.WriteFile(path, sound, 0o600))
	c.Revive(t)
	c.Expect(t, "key", "value")
}

func TestTheLastWriteOfAClusterOfOneIsNotDropped(t *testing.T) {
	for name, end := range map[string]func(*localcluster.Node){"a clean stop": stop, "a kill": func(n *localcluster.Node) { localcluster.Kill(n) }} {
		t.Run(name, func(t *testing.T) {
			c := start(t, 1, "--snapshot-entries", "10000")
			node := c.Nodes[0]
			c.Do(t, client.Put("key", "precious"))
			end(node)
			if !flip(t, node, "groups/journal-?", "precio") || name == "a clean stop" && !flip(t, node, "groups/shard-0/log.db", "precio") {
				t.Fatal("the write is not where it should be")
			}
			if words := refusal(t, node); !strings.Contains(words, "checksum") || !strings.Contains(words, "restore a backup") {
				t.Errorf("it stopped with %q", words)
			}
		})
	}
}

// The older copy and the node that missed the commit would be a majority without it.
func TestAnOlderCopyIsNoticedBeforeItVotes(t *testing.T) {
	c := start(t, 3)
	victim, witness, absent := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.Do(t, client.Put("key", "old"))
	localcluster.Kill(victim, absent)
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(victim.Dir)))
	must(t, victim.Start())
	put := func(value string) {
		clustertest.Eventually(t, func() error { _, err := c.Client.Do(t.Context(), client.Put("key", value)); return err })
	}
	put("new")
	localcluster.Kill(victim, witness)
	must(t, errors.Join(os.RemoveAll(victim.Dir), os.Rename(copied, victim.Dir)))

	// The witness has restarted too, and has no majority to repair with.
	must(t, witness.Start())
	victim.Args = append(victim.Args, "--election-timeout", "10s") // how long it waits for that answer
	must(t, victim.Start())
	awaitLog(t, victim, "gone back in time")
	awaitLog(t, victim, "waiting to repair")

	// It remembers that, when the witness is away.
	localcluster.Kill(victim, witness)
	victim.Args = victim.Args[:len(victim.Args)-2]
	must(t, errors.Join(victim.Start(), absent.Start()))
	awaitLog(t, victim, "an earlier start found")
	if _, err := os.Stat(filepath.Join(victim.Dir, "groups")); err != nil {
		t.Errorf("it has given its data up without a majority: %v", err)
	}
	must(t, witness.Start())
	awaitRepair(t, c, victim)
	c.Expect(t, "key", "new")
}

func TestADirectoryThatWasReplacedDoesNotTakeItsNameBack(t *testing.T) {
	c := start(t, 3)
	victim := c.Nodes[0]
	stop(victim)
	former := t.TempDir()
	must(t, errors.Join(os.Remove(filepath.Join(victim.Dir, "groups/journal-0")), os.CopyFS(former, os.DirFS(victim.Dir)), victim.Start()))
	awaitRepair(t, c, victim)
	stop(victim)
	victim.Args = append(victim.Args, "--data", former)
	if words := refusal(t, victim); !strings.Contains(words, "does not have this directory as its member") {
		t.Errorf("it stopped with %q", words)
	}
}

func TestAScrubFindsRotInARunningNode(t *testing.T) {
	c := start(t, 3, "--scrub-interval", "1s")
	victim := c.Nodes[0]
	fill(t, c, victim)
	flip(t, victim, "identity.json", `"shard-`)
	awaitLog(t, victim, "is written again")
	clustertest.Eventually(t, func() error { // the snapshot may be replaced before it is read
		if strings.Contains(victim.Log(), "data is damaged") {
			return nil
		}
		paths, _ := filepath.Glob(filepath.Join(victim.Dir, "groups/shard-0/snapshots/*[0-9]/state.bin"))
		for _, path := range paths {
			if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
				_, err = file.WriteAt([]byte("rot"), 20)
				must(t, errors.Join(err, file.Close()))
			}
		}
		return errors.New("it has found nothing")
	})
	awaitRepair(t, c, victim)
	c.Expect(t, "filler", "precious")
}

// A snapshot with another value and a fitting checksum stands for memory that failed before it was taken.
func TestAReplicaThatDiffersFromTheMajorityIsRepaired(t *testing.T) {
	c := start(t, 3, "--scrub-interval", "1s")
	victim := c.Nodes[0]
	c.Do(t, client.Put("key", "genuine"))
	fill(t, c, victim)
	stop(victim)
	flip(t, victim, "groups/shard-0/snapshots/*/state.bin", "genui")
	// It is the first, and so has all rows, which a start takes from it if the store lacks them.
	must(t, os.RemoveAll(filepath.Join(victim.Dir, "groups/shard-0/store")))
	dirs, _ := filepath.Glob(filepath.Join(victim.Dir, "groups/shard-0/snapshots/*"))
	state, err := os.ReadFile(filepath.Join(dirs[0], "state.bin"))
	must(t, err)
	meta, err := os.ReadFile(filepath.Join(dirs[0], "meta.json"))
	must(t, err)
	sum := base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, crc64.Checksum(state, crc64.MakeTable(crc64.ECMA))))
	must(t, os.WriteFile(filepath.Join(dirs[0], "meta.json"), regexp.MustCompile(`"CRC":"[^"]*"`).ReplaceAll(meta, []byte(`"CRC":"`+sum+`"`)), 0o600))

	must(t, victim.Start())
	awaitLog(t, victim, "differs from that of a majority")
	awaitRepair(t, c, victim)
	c.Expect(t, "key", "genuine")
	for _, node := range c.Others(victim) {
		if strings.Contains(node.Log(), "data is damaged") {
			t.Errorf("%s has blamed itself", node.Name)
		}
	}
}
