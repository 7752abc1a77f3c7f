package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
)

// awaitCommit wants a commit through these nodes within many election time-outs.
func awaitCommit(t *testing.T, nodes ...*localcluster.Node) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	own := clustertest.Connect(t, nodes...)
	must(t, localcluster.Until(ctx, func() error {
		_, err := own.DoNamed(ctx, "afterwards", client.Put("bob", "1"))
		return err
	}))
}

// swapWhileN3IsDown leaves n2, n3 and n4 as the members, and n3 unaware of that.
func swapWhileN3IsDown(t *testing.T, c clustertest.Cluster) (n2, n3, n4 *localcluster.Node) {
	t.Helper()
	c.Revive(t)
	added, err := c.Grow(1)
	must(t, err)
	n2, n3, n4 = c.Nodes[1], c.Nodes[2], added[0]
	localcluster.Kill(n3)
	invite(t, c, n4)
	clustertest.Eventually(t, func() error {
		if members, err := c.Client.Members(t.Context()); len(members.GetMembers()) < 4 || len(members.GetMembers()[3].GetGroups()) == 0 || len(members.GetMoving()) > 0 {
			return errors.Join(err, errors.New("n4 has not joined"))
		}
		return nil
	})
	dismiss(t, c, c.Nodes[0])
	return n2, n3, n4
}

func TestAVoterThatMissedAChangeVotesForANewcomer(t *testing.T) {
	clustertest.Parallel(t)
	n2, n3, n4 := swapWhileN3IsDown(t, clustertest.New(t, 3, "--shards", "1"))
	localcluster.Kill(n2)
	time.Sleep(2 * time.Second) // n4 gives up what it leads
	must(t, n3.Start())
	awaitCommit(t, n3, n4)
}

func TestANodeThatMissedAChangeLetsANewcomerIn(t *testing.T) {
	clustertest.Parallel(t)
	n2, n3, n4 := swapWhileN3IsDown(t, clustertest.NewWith(t, localcluster.Options{Nodes: 3, Locked: true, Args: []string{"--shards", "1"}}))
	localcluster.Kill(n2)
	must(t, n3.Start())
	own := clustertest.Connect(t, n3)
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	must(t, localcluster.Until(ctx, func() error {
		members, err := own.Members(ctx)
		for _, member := range members.GetMembers() {
			if member.GetName() == n4.Name {
				return nil
			}
		}
		return errors.Join(err, errors.New("n3 has not heard of n4"))
	}))
}

func TestAReplacementSparesTheOnlyCopyOfANodeThatReturns(t *testing.T) {
	clustertest.Parallel(t)
	c := clustertest.Start(t, 3, "--replicas", "1")
	n3 := c.Nodes[2]
	c.Do(t, client.Put("bob", "on shard-2"))
	localcluster.Kill(n3)
	others := clustertest.Connect(t, c.Others(n3)...)
	_, err := others.DoNamed(t.Context(), "elected", client.Put("alice", "1"))
	must(t, err)
	replaced := make(chan error)
	go func() {
		_, err := others.ReplaceMember(t.Context(), n3.Name, "")
		replaced <- err
	}()
	time.Sleep(300 * time.Millisecond) // the roll call has missed it
	must(t, n3.Start())
	if err := <-replaced; err == nil {
		await(t, "n3 to stop", n3.Exited())
		t.Fatalf("the only copy of shard-2 was given up: %s", n3.LastWords())
	}
	c.Expect(t, "bob", "on shard-2")
}
