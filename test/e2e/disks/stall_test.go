package disks

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/faultdisk"
)

// longerThanACommit is a deadline that is meant to pass.
const longerThanACommit = 2 * time.Second

// leaderOfAll waits until the shard's leadership has joined the coordinator's.
func (c *cluster) leaderOfAll(t *testing.T) (leader *localcluster.Node) {
	t.Helper()
	clustertest.Eventually(t, func() error {
		if leader = c.LeaderOf(t, route.Coordinator); c.LeaderOf(t, "shard-0") != leader {
			return errors.New("the groups have different leaders")
		}
		return nil
	})
	return leader
}

// refusesToCommit requires that no write is acknowledged while these nodes' syncs stall.
func (c *cluster) refusesToCommit(t *testing.T, leader *localcluster.Node, stalled ...*localcluster.Node) {
	t.Helper()
	via := clustertest.Connect(t, leader)
	must(t, c.write(t.Context(), via, 0))
	for _, node := range stalled {
		must(t, c.disks[node].Stall(faultdisk.Syncs))
	}
	ctx, cancel := context.WithTimeout(t.Context(), longerThanACommit)
	defer cancel()
	if c.write(ctx, via, 0) == nil {
		t.Fatal("a write was acknowledged that only one of three disks had synced")
	}
	c.losePower(t, everything)
	c.restartWhole(t)
}

func TestFollowersCountOnlyOnceTheyHaveSynced(t *testing.T) {
	c := start(t, 3)
	leader := c.leaderOfAll(t)
	c.refusesToCommit(t, leader, c.Others(leader)...)
}

func TestLeaderCountsOnlyOnceItHasSynced(t *testing.T) {
	c := start(t, 3)
	leader := c.leaderOfAll(t)
	localcluster.Kill(c.Others(leader)[0])
	c.refusesToCommit(t, leader, leader)
}

func TestLeaderWhoseDiskStallsIsReplaced(t *testing.T) {
	c := start(t, 3)
	stalled := c.leaderOfAll(t)
	others := clustertest.Connect(t, c.Others(stalled)...)
	must(t, c.disks[stalled].Stall(faultdisk.Syncs))
	if err := c.write(clustertest.Context(t), others, 0); err != nil {
		t.Fatalf("the others commit nothing while their leader's disk stalls: %v", err)
	}
	for _, group := range []string{route.Coordinator, "shard-0"} {
		clustertest.Eventually(t, func() error {
			leader, err := c.Leader(clustertest.Context(t), others, group)
			if leader == stalled {
				return errors.New("the node whose disk stalls still leads " + group)
			}
			return err
		})
	}
	must(t, c.disks[stalled].Stall(faultdisk.Nothing))
	clustertest.Eventually(t, func() error { return c.Agree(t.Context()) })
	c.restartWhole(t)
}
