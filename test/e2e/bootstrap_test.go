package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// refuses starts a node with some flags overridden, and expects it to stop with one line.
func refuses(t *testing.T, node *localcluster.Node, want string, overrides ...string) {
	t.Helper()
	usual := node.Args
	defer func() { node.Args = usual }()
	node.Args = slices.Clone(usual)
	for pair := range slices.Chunk(overrides, 2) {
		if i := slices.Index(node.Args, pair[0]); i >= 0 {
			node.Args[i+1] = pair[1]
		} else {
			node.Args = append(node.Args, pair...)
		}
	}
	must(t, node.Start())
	await(t, node.Name+" to refuse with "+want, node.Exited())
	if words := node.LastWords(); !strings.HasPrefix(words, "decree-node: ") || !strings.Contains(words, want) {
		t.Errorf("%s stopped with %q, want %q", node.Name, words, want)
	}
}

func peersFlag(nodes ...*localcluster.Node) string {
	var peers []string
	for i, node := range nodes {
		peers = append(peers, fmt.Sprintf("n%d=%s", i+1, node.Peer))
	}
	return strings.Join(peers, ",")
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

// TestEmptiedNodeNeitherVotesNorBootstraps stages the loss that it guards against:
// a commit that only n1 and n3 hold, n3 emptied, and n1 down.
func TestEmptiedNodeNeitherVotesNorBootstraps(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	localcluster.Kill(n2)
	c.Do(t, client.Put("alice", "70"), client.Put("bob", "30"))
	localcluster.Kill(n1, n3)
	must(t, os.RemoveAll(n3.Dir))

	must(t, n3.Start())
	awaitLog(t, n3, "waiting to bootstrap the cluster")
	if _, err := clustertest.Connect(t, n3).Do(within(t, time.Second), client.Put("alice", "0")); !errors.Is(err, client.ErrUnavailable) {
		t.Errorf("the emptied node alone answered a write with %v", err)
	}
	must(t, n2.Start())
	await(t, "n3 to give up", n3.Exited())
	if words := n3.LastWords(); !strings.Contains(words, "n3 has lost its data") || !strings.Contains(words, "decree member replace n3") {
		t.Errorf("n3 stopped with %q", words)
	}
	refuses(t, n3, "n3 has lost its data")
	if _, err := os.Stat(filepath.Join(n3.Dir, "groups")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the emptied node has made logs: %v", err)
	}
	if read, err := c.Client.Get(within(t, longerThanRecovery), "alice"); err == nil {
		t.Errorf("n2, which missed the commit, answered %+v", read)
	}

	must(t, n1.Start())
	c.Expect(t, "alice", "70", "bob", "30")
}

func TestWrongSettingsBeforeBootstrap(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.New(t, 3)
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	for want, overrides := range map[string][]string{
		`"n2" is not NAME=HOST:PORT`: {"--peers", "n1=" + n1.Peer + ",n2"},
		"but not this node, n3":      {"--peers", peersFlag(n1)},
		"the same address":           {"--peers", peersFlag(n1, n1, n3)},
		"lists n3 twice":             {"--peers", peersFlag(n1, n2, n3) + ",n3=127.0.0.1:1"},
		"an odd number":              {"--coordinator-nodes", "n1,n2"},
		`"n9" is not in --peers`:     {"--shard-nodes", "n9"},
		"--shards must be above 0":   {"--shards", "0"},
		"--replicas 5":               {"--replicas", "5"},
		"expected a size":            {"--quota", "plenty"},
		"a node's name":              {"--id", "../n3"},
	} {
		refuses(t, n3, want, overrides...)
	}

	busy, err := net.Listen("tcp", n3.HTTP)
	must(t, err)
	unused := filepath.Join(t.TempDir(), "data")
	refuses(t, n3, "--http: listen tcp "+n3.HTTP+": bind: address already in use", "--data", unused)
	must(t, busy.Close())
	if _, err := os.Stat(unused); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a node that could not listen has made its directory: %v", err)
	}

	must(t, errors.Join(n1.Start(), n2.Start()))
	awaitLog(t, n1, "no answer from n3")
	awaitLog(t, n2, "no answer from n3")
	refuses(t, n3, "--shards is 8 here and 4 on n1", "--shards", "8")
	refuses(t, n3, `puts n1 at `+n2.Peer+`, but the node there is "n2"`, "--peers", peersFlag(n2, n1, n3))
	c.Revive(t)
	c.Do(t, client.Put("alice", "1"), client.Put("bob", "1"))
}

func TestWrongSettingsAfterBootstrap(t *testing.T) {
	clustertest.Parallel(t)
	c, other := clustertest.Start(t, 3), clustertest.Start(t, 3)
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	c.Do(t, client.Put("alice", "1"), client.Put("bob", "2"))
	localcluster.Kill(append(other.Nodes, n3)...)

	refuses(t, n3, "is in use by another process", "--data", n1.Dir)
	refuses(t, n3, "belongs to node n2, not to n3", "--data", other.Nodes[1].Dir)
	refuses(t, n3, "but the nodes in --peers are cluster", "--data", other.Nodes[2].Dir)
	refuses(t, n3, "--peers is missing, and the cluster has the members n1,n2,n3", "--peers", "", "--peer-listen", "localhost:0")
	refuses(t, n3, "but the node there is n2", "--peers", peersFlag(n2, n1, n3))
	refuses(t, n3, "--shards is 8, but the cluster was bootstrapped with 4", "--shards", "8")
	refuses(t, n3, "n4 is not one of them", "--id", "n4", "--data", t.TempDir(), "--peers", peersFlag(n1, n2)+",n4="+n3.Peer)
	c.Revive(t)
	c.Expect(t, "alice", "1", "bob", "2")
}

func TestConfigFile(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.New(t, 1)
	node, path := c.Nodes[0], filepath.Join(t.TempDir(), "node.toml")
	for text, want := range map[string]string{
		"shard = 2":                       `unknown key "shard"`,
		"\n\nshards = two":                "line 3",
		"shards = 2\nSHARDS = 3":          "are the same key",
		"name-retention = \"a while\"":    "name-retention",
		"shards = [2]":                    "shards: expected text in quotes, a whole number",
		"election-timeout = \"1ms\"\n#ok": "the least is 50ms",
	} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		refuses(t, node, want, "--config", path)
	}

	text := "\ufeff# as Notepad saves it\r\n\r\nShards = 2\r\nshard_nodes = [\"n1\"]\r\nquota = \"1 MiB\"\r\nid = \"overridden\"\r\n"
	must(t, os.WriteFile(path, []byte(text), 0o600))
	node.Args = append(node.Args, "--config", path)
	c.Revive(t)
	status, err := c.Client.Status(t.Context())
	must(t, err)
	if groups := status.GetGroups(); status.GetNode() != "n1" || len(groups) != 3 || groups[1].GetQuotaBytes() != 1<<20 {
		t.Errorf("the status is %v", status)
	}
}
