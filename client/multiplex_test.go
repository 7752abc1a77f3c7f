package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/faults"
	"github.com/decree/decree/internal/localcluster"
	"github.com/decree/decree/internal/localcluster/clustertest"
	"github.com/decree/decree/internal/route"
)

func TestABusyClientSharesAStreamWithTheLeader(t *testing.T) {
	c := clustertest.Start(t, 3)
	busy := clustertest.Connect(t, c.Others(c.LeaderOf(t, route.Coordinator))[0], c.Nodes[0], c.Nodes[1], c.Nodes[2])
	var leader *localcluster.Node
	clustertest.Eventually(t, func() error {
		for range 300 {
			if _, err := busy.Locate(t.Context(), "key"); err != nil {
				return err
			}
		}
		leader = c.LeaderOf(t, route.Coordinator)
		if status, err := busy.Status(t.Context()); err != nil || status.GetNode() != leader.Name || !busy.Multiplexed() {
			return errors.Join(err, fmt.Errorf("it is at %s, and %s leads", status.GetNode(), leader.Name))
		}
		return nil
	})

	// Each call gets its own answer, large or small, and a refusal keeps its kind.
	var all errgroup.Group
	for i := range 100 {
		all.Go(func() error {
			key, value := fmt.Sprint("key", i), strings.Repeat("v", i*i*i)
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

	// A caller that leaves hears unknown. One whose node dies goes on elsewhere, and applies once.
	for _, leaves := range []bool{true, false} {
		trap, err := leader.Hold(t.Context(), faults.Decided)
		must(t, err)
		ctx, leave := context.WithCancel(clustertest.Context(t))
		go func() {
			if <-trap.Reached; leaves {
				leave()
			} else {
				localcluster.Kill(leader)
			}
		}()
		_, err = busy.Do(ctx, client.Add("alice", 1), client.Add("bob", 1))
		if leave(); leaves != errors.Is(err, client.ErrUnknown) || !leaves && err != nil {
			t.Errorf("with leaves=%t it heard %v", leaves, err)
		}
		trap.Release()
	}
	c.Expect(t, "alice", "2", "bob", "2")
}
