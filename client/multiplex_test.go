package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/node/faults"
	"github.com/decree/decree/test/rig/clustertest"
)

// settle keeps a client busy until it shares a stream with the coordinator's leader.
func settle(t *testing.T, c clustertest.Cluster, busy *client.Client) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		for range 300 {
			if _, err := busy.Locate(t.Context(), "key"); err != nil {
				return err
			}
		}
		leader := c.LeaderOf(t, route.Coordinator)
		if status, err := busy.Status(t.Context()); err != nil || status.GetNode() != leader.Name || !busy.Multiplexed() {
			return errors.Join(err, fmt.Errorf("it is at %s, and %s leads", status.GetNode(), leader.Name))
		}
		return nil
	})
}

func TestABusyClientSharesAStreamWithTheLeader(t *testing.T) {
	c := clustertest.Start(t, 3)
	busy := clustertest.Connect(t, c.Others(c.LeaderOf(t, route.Coordinator))[0], c.Nodes[0], c.Nodes[1], c.Nodes[2])
	settle(t, c, busy)

	// Each call gets its own answer, from a byte to a whole batch's worth, and a refusal keeps its kind.
	var all errgroup.Group
	for i := range 21 {
		all.Go(func() error {
			key, value := fmt.Sprint("key", i), strings.Repeat("v", 1<<i)
			result, err := busy.DoNamed(t.Context(), key, client.Put(key, value), client.Get(key))
			if err != nil || !result.Replayed && result.Reads[0].Value != value {
				return errors.Join(err, fmt.Errorf("%s came back wrong", key))
			}
			if _, err := busy.DoNamed(t.Context(), key, client.Delete(key)); !errors.Is(err, client.ErrNameReused) {
				return errors.Join(err, errors.New("the name was not refused"))
			}
			return nil
		})
	}
	must(t, all.Wait())

	// transfer strikes at whichever node drives, just after the commit point.
	transfer := func(ctx context.Context, strike func(*localcluster.Node)) error {
		settle(t, c, busy)
		holding, release := context.WithCancel(t.Context())
		defer release()
		var once sync.Once
		for _, node := range c.Nodes {
			trap, err := node.Hold(holding, faults.Decided)
			must(t, err)
			go func() {
				select {
				case <-trap.Reached:
					once.Do(func() { strike(node); release() })
				case <-holding.Done():
				}
			}()
		}
		_, err := busy.Do(ctx, client.Add("alice", 1), client.Add("bob", 1))
		return err
	}
	ctx, leave := context.WithCancel(clustertest.Context(t))
	defer leave()
	left := make(chan struct{})
	err := transfer(ctx, func(*localcluster.Node) { leave(); <-left })
	if close(left); !errors.Is(err, client.ErrUnknown) {
		t.Errorf("a caller that left heard %v", err)
	}
	// One whose node dies goes on elsewhere, and applies once.
	must(t, transfer(clustertest.Context(t), func(driver *localcluster.Node) { localcluster.Kill(driver) }))
	c.Expect(t, "alice", "2", "bob", "2")
}
