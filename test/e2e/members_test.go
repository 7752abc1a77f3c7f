package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

func invite(t *testing.T, c clustertest.Cluster, nodes ...*localcluster.Node) {
	t.Helper()
	for _, node := range nodes {
		_, err := c.Client.AddMember(t.Context(), node.Name, node.Peer, api.AddMemberRequest_both)
		must(t, errors.Join(err, node.Start()))
	}
}

func dismiss(t *testing.T, c clustertest.Cluster, node *localcluster.Node) {
	t.Helper()
	_, err := c.Client.RemoveMember(t.Context(), node.Name)
	must(t, err)
	await(t, node.Name+" to stop by itself", node.Exited())
	must(t, node.Failure())
}

// expectRefusal needs a client of live nodes only. One that has sent the change
// to a node that had just died cannot rule it out, and rightly says "unknown".
func expectRefusal(t *testing.T, want string) func(*api.Members, error) {
	t.Helper()
	return func(_ *api.Members, err error) {
		t.Helper()
		if !errors.Is(err, client.ErrWrongState) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
}

func TestGrowFromOneToFiveAndBack(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1, "--snapshot-entries", "64")
	n1 := c.Nodes[0]
	pair, err := c.Grow(2)
	must(t, err)
	more, err := c.Grow(2)
	must(t, err)
	c.Client = clustertest.Connect(t, c.Nodes...)
	load := startPairLoad(t, c.Client, "load")
	// expect also holds each node's disk to the list.
	expect := func(fewest, most int, names ...string) {
		t.Helper()
		for _, member := range c.AwaitMembers(t, names...).GetMembers() {
			shards := len(slices.DeleteFunc(slices.Clone(member.GetGroups()), func(group string) bool { return !layout.IsShard(group) }))
			if shards < fewest || shards > most || member.GetGroups()[0] != route.Coordinator {
				t.Errorf("among %v, %s holds %v", names, member.GetName(), member.GetGroups())
			}
			clustertest.Eventually(t, func() error {
				logs, err := filepath.Glob(filepath.Join(c.Node(member.GetName()).Dir, "groups/shard-*/log.db"))
				if len(logs) != shards {
					return errors.Join(err, fmt.Errorf("the logs are %v", logs))
				}
				return nil
			})
		}
		load.awaitMore(t, 100)
	}
	load.awaitMore(t, 1000)

	invite(t, c, pair...)
	expect(4, 4, "n1", "n2", "n3")
	invite(t, c, more...)
	expect(2, 3, "n1", "n2", "n3", "n4", "n5")
	dismiss(t, c, n1)
	dismiss(t, c, pair[0])
	expect(4, 4, "n3", "n4", "n5")
	dismiss(t, c, more[0])
	dismiss(t, c, pair[1])
	expect(4, 4, "n5")
	load.flawless(t)

	expectRefusal(t, "add one first")(c.Client.RemoveMember(t.Context(), "n5"))
	refuses(t, n1, "has been removed")
	localcluster.Kill(more[1])
	must(t, more[1].Start())
	load.verify(t, c)
}

func TestReplaceANodeWhoseDiskIsGone(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3, "--snapshot-entries", "64")
	lost := c.LeaderOf(t, route.Coordinator)
	load := startPairLoad(t, c.Client, "load")
	load.awaitMore(t, 500)
	expectRefusal(t, "is up; stop it first")(c.Client.ReplaceMember(t.Context(), lost.Name, ""))
	localcluster.Kill(lost)
	must(t, os.Rename(lost.Dir, lost.Dir+".old"))
	survivors := clustertest.Connect(t, c.Others(lost)...)
	expectRefusal(t, "would have no majority while "+lost.Name+" is down")(survivors.RemoveMember(t.Context(), c.Others(lost)[0].Name))
	expectRefusal(t, "is not a member")(survivors.ReplaceMember(t.Context(), "n9", ""))
	for range 2 {
		_, err := c.Client.ReplaceMember(t.Context(), lost.Name, "")
		must(t, err)
	}
	refuses(t, lost, "has been replaced", "--data", lost.Dir+".old")
	must(t, lost.Start())
	c.AwaitMembers(t, "n1", "n2", "n3")

	// Now it has to vote.
	localcluster.Kill(c.Others(lost)[0])
	load.awaitMore(t, 100)
	load.flawless(t)
	load.verify(t, c)
}

func TestAnEmptiedFirstNodeBootstrapsNoSecondCluster(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 1)
	n1 := c.Nodes[0]
	added, err := c.Grow(2)
	must(t, err)
	invite(t, c, added...)
	c.AwaitMembers(t, "n1", "n2", "n3")
	localcluster.Kill(c.Nodes...)
	must(t, os.RemoveAll(n1.Dir))
	// Its --peers still lists only itself.
	refuses(t, n1, "n1 is a member of cluster")

	// Without its note, it has to be called. The time-out keeps a slow machine from missing that.
	must(t, errors.Join(os.Remove(n1.Dir+".member"), added[0].Start(), added[1].Start()))
	refuses(t, n1, "has a member n1 at this address", "--election-timeout", "1m")
}

func TestTheOnlyCopyOfAShardIsNotGivenUp(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3, "--replicas", "1")
	localcluster.Kill(c.Nodes[2])
	survivors := clustertest.Connect(t, c.Nodes[:2]...)
	expectRefusal(t, "shard-2 has no majority")(survivors.RemoveMember(t.Context(), "n3"))
	expectRefusal(t, "shard-2 has no majority")(survivors.ReplaceMember(t.Context(), "n3", ""))
	c.Revive(t)
	c.Do(t, client.Put("bob", "on shard-2"))
	dismiss(t, c, c.Nodes[2])
	c.Expect(t, "bob", "on shard-2")
}

func TestAChangeGoesOnAfterEveryNodeIsKilled(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	load := startPairLoad(t, c.Client, "load")
	load.awaitMore(t, 200)
	added, err := c.Grow(1)
	must(t, err)
	invite(t, c, added...)
	awaitLog(t, added[0], "taking a replica")
	added[0].Signal(syscall.SIGSTOP)
	_, err = c.Client.RemoveMember(t.Context(), "n1")
	must(t, err)
	localcluster.Kill(c.Nodes...)
	for _, node := range c.Nodes {
		must(t, node.Start())
	}
	c.AwaitMembers(t, "n2", "n3", "n4")
	_, err = c.Client.RemoveMember(t.Context(), "n1")
	must(t, err)
	load.awaitMore(t, 100)
	load.end()
	load.verify(t, c)
}

func TestMoveANodeToANewAddress(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3)
	n1, n2, n3 := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	for _, node := range c.Nodes {
		clustertest.Eventually(t, func() error {
			identity, err := os.ReadFile(filepath.Join(node.Dir, "identity.json"))
			if slices.ContainsFunc(c.Nodes, func(n *localcluster.Node) bool { return !strings.Contains(string(identity), n.Peer) }) {
				return errors.New("an address is not on record yet")
			}
			return err
		})
	}
	localcluster.Kill(n3)
	address, err := c.FreeAddress()
	must(t, err)
	n3.Args[slices.Index(n3.Args, "--peers")+1] = "n3=" + address
	must(t, n3.Start())
	if got := c.AwaitMembers(t, "n1", "n2", "n3").GetMembers()[2].GetAddress(); got != address {
		t.Errorf("n3 is listed at %s, want %s", got, address)
	}

	// n2 still has the old address in its flags.
	localcluster.Kill(n2)
	must(t, n2.Start())
	c.AwaitMembers(t, "n1", "n2", "n3")
	localcluster.Kill(n1)
	c.Do(t, client.Put("alice", "1"), client.Put("bob", "2"))
}

func TestARollingRestartFailsNoRequest(t *testing.T) {
	clustertest.Parallel(t)
	// With this time-out, only a hand-over replaces a leader before the requests give up.
	c := clustertest.Start(t, 3)
	for _, node := range c.Nodes {
		node.Args = append(node.Args, "--election-timeout", "5m")
	}
	load := startPairLoad(t, c.Client, "load")
	for range 2 {
		for _, node := range c.Nodes {
			load.awaitMore(t, 100)
			node.Signal(syscall.SIGTERM)
			await(t, node.Name+" to stop", node.Exited())
			must(t, node.Failure())
			load.awaitMore(t, 100)
			must(t, node.Start())
			c.AwaitMembers(t, "n1", "n2", "n3")
		}
	}
	load.flawless(t)
	load.verify(t, c)
}
