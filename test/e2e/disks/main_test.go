package disks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/test/rig/clustertest"
	"github.com/decree/decree/test/rig/faultdisk"
)

func TestMain(m *testing.M) {
	faultdisk.ServeIfAsked()
	m.Run()
}

var must = clustertest.Must

// everything is the loss of all that was not synced.
var everything = faultdisk.Loss{}

// cluster has one shard, and each node on a disk of its own.
type cluster struct {
	clustertest.Cluster
	disks faultdisk.Rack
	// acknowledged are the keys that have been written, each with itself as the start of its value.
	acknowledged []string
	attempts     int
}

func layOut(t *testing.T, nodes int, args ...string) *cluster {
	t.Helper()
	return layOutShards(t, nodes, append(args, "--shards", "1")...)
}

func layOutShards(t *testing.T, nodes int, args ...string) *cluster {
	t.Helper()
	faultdisk.Require(t)
	clustertest.Parallel(t)
	c, dir := &cluster{disks: faultdisk.Rack{}}, t.TempDir()
	t.Cleanup(func() { must(t, c.disks.Close()) })
	if nodes == 1 {
		args = append(args, "--election-timeout", "50ms") // a node alone only waits it out, at every start
	}
	c.Cluster = clustertest.NewWith(t, localcluster.Options{Nodes: nodes, Dir: dir, Args: args, Place: c.disks.Place})
	return c
}

func start(t *testing.T, nodes int, args ...string) *cluster {
	t.Helper()
	c := layOut(t, nodes, args...)
	c.Revive(t)
	return c
}

// write puts a new key.
func (c *cluster) write(ctx context.Context, via *client.Client, padding int) error {
	c.attempts++
	key := fmt.Sprintf("key/%05d", c.attempts)
	_, err := via.Do(ctx, client.Put(key, key+strings.Repeat(".", padding)))
	if err == nil {
		c.acknowledged = append(c.acknowledged, key)
	}
	return err
}

func (c *cluster) writeSome(t *testing.T, count, padding int) {
	t.Helper()
	via := clustertest.Connect(t, c.Nodes...)
	for range count {
		must(t, c.write(t.Context(), via, padding))
	}
}

func (c *cluster) losePower(t *testing.T, loss faultdisk.Loss) {
	t.Helper()
	_, err := c.disks.LosePower(loss, c.Nodes...)
	must(t, err)
}

// restartWhole starts the nodes, and requires that none finds damage and that all acknowledged keys are there.
func (c *cluster) restartWhole(t *testing.T) {
	t.Helper()
	for _, node := range c.Nodes {
		must(t, node.Revive())
	}
	for _, node := range c.Nodes {
		clustertest.Eventually(t, func() error {
			switch running, log := node.Running(), node.Log(); {
			case !running || strings.Contains(log, "damaged"):
				return localcluster.Permanent{Err: fmt.Errorf("%s did not survive the loss of power: %s", node.Name, node.LastWords())}
			case !strings.Contains(log, "serving"):
				return errors.New(node.Name + " does not serve")
			default:
				return nil
			}
		})
	}
	missing := slices.Clone(c.acknowledged)
	for page, err := range clustertest.Connect(t, c.Nodes...).Scan(t.Context(), "key/") {
		must(t, err)
		for _, read := range page.Reads {
			missing = slices.DeleteFunc(missing, func(key string) bool { return key == read.Key && strings.HasPrefix(read.Value, key) })
		}
	}
	if len(missing) > 0 {
		t.Fatalf("%d of %d acknowledged writes are lost, first %s", len(missing), len(c.acknowledged), missing[0])
	}
}

// writeUntilCut writes until the first node's disk has cut its power.
func (c *cluster) writeUntilCut(t *testing.T, padding int, pause time.Duration) (operation string) {
	t.Helper()
	via := clustertest.Connect(t, c.Nodes...)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; pace.Pause(ctx, pause) {
			_ = c.write(ctx, via, padding) // one that fails is not acknowledged
		}
	}()
	defer func() { stop(); <-done }()
	return c.awaitCut(t)
}

func (c *cluster) awaitCut(t *testing.T) (operation string) {
	t.Helper()
	operation, err := c.disks[c.Nodes[0]].AwaitCut(clustertest.Context(t))
	must(t, err)
	t.Log("cut at", operation)
	return operation
}
